"""The flags that settle how a file is read."""

import codecs
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import repeat
from pathlib import Path
from typing import Self

from hf_mcqa.errors import SettingsError
from hf_mcqa.options import Options, option

ANSWER_FORMATS = ("letter", "text", "zero_based", "one_based")


@dataclass(frozen=True)
class FileOptions(Options):
    """How bytes become rows."""

    encoding: str = option("utf-8", "Text encoding of the input files; Japanese Excel saves cp932.")
    sheet: str | None = option(None, "The sheet to read in an .xlsx file, or the part of a JSON file that has several.")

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

    question_column: str | None = option(
        None, "The column that holds the question: its name, a path such as item.stem, or a number from 1."
    )
    choice_columns: str | None = option(
        None, "The choices' columns, as a,b,c or 'option*', or one column that holds them all."
    )
    answer_column: str | None = option(None, "The column that holds the right answer.")
    context_column: str | None = option(None, "The column that holds the passage, or several, as a,b,c.")
    id_column: str | None = option(None, "The column that holds the question's id.")
    answer_format: str | None = option(None, "How answers are written, if the file leaves it open.", ANSWER_FORMATS)
    choice_separator: str | None = option(None, "What stands between choices in one cell, if the file leaves it open.")
    answers_file: str | None = option(
        None, "The answers, if they are kept apart. For several files, {} stands for each one's name: '{}-labels.lst'."
    )
    skip_invalid_rows: bool = option(False, "Leave out, and list, the rows that cannot be used.")

    @property
    def named_columns(self) -> list[str]:
        single = [self.question_column, self.answer_column, self.id_column]
        return [*filter(None, single), *split_names(self.choice_columns), *split_names(self.context_column)]

    def answers_for(self, source: object) -> Path | None:
        """The file with the answers to `source`, if there is one."""
        if not self.answers_file or "{}" not in self.answers_file:
            return Path(self.answers_file).expanduser() if self.answers_file else None
        if not isinstance(source, str | os.PathLike):
            return None
        questions = Path(source).expanduser()
        path = questions.parent / Path(self.answers_file.replace("{}", questions.stem)).expanduser()
        return path if path.exists() else None

    def for_each_file(self) -> Iterator[Self]:
        """The options for each of a command's files in turn. A single --answers_file belongs to the first."""
        yield self
        yield from repeat(self.for_other_files())

    def for_other_files(self) -> Self:
        """These options for a command's files but its first, to which alone a single --answers_file belongs."""
        return replace(self, answers_file=None) if self.answers_file and "{}" not in self.answers_file else self


def split_names(flag: str | None) -> list[str]:
    return [name.strip() for name in flag.split(",")] if flag else []
