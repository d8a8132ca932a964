"""The flags that settle how a file is read."""

import codecs
from dataclasses import dataclass

from hf_mcqa.errors import SettingsError
from hf_mcqa.options import Options, option

ANSWER_FORMATS = ("letter", "text", "zero_based", "one_based")


@dataclass(frozen=True)
class FileOptions(Options):
    """How bytes become rows."""

    encoding: str = option("utf-8", "Text encoding of the input files; Japanese Excel saves cp932.")
    sheet: str | None = option(None, "The sheet to read in an .xlsx file.")

    @property
    def codec(self) -> str:
        """The codec to open files with: for UTF-8, the one that skips a byte-order mark."""
        try:
            "".encode(self.encoding)
        except LookupError:
            raise SettingsError(f"--encoding {self.encoding} is not a known text encoding.") from None
        return "utf-8-sig" if codecs.lookup(self.encoding).name == "utf-8" else self.encoding


@dataclass(frozen=True)
class ReadOptions(FileOptions):
    """How rows become questions. Columns with usual names need none of these."""

    question_column: str | None = option(None, "The column that holds the question.")
    choice_columns: str | None = option(None, "The choices' columns, comma-separated, or one column holding a list.")
    answer_column: str | None = option(None, "The column that holds the right answer.")
    context_column: str | None = option(None, "The column that holds the passage.")
    id_column: str | None = option(None, "The column that holds the question's id.")
    answer_format: str | None = option(None, "How answers are written, if the file leaves it open.", ANSWER_FORMATS)
