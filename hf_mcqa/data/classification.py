"""Records to classify, as questions whose choices are the labels."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from hf_mcqa.data.cells import cell_text
from hf_mcqa.data.names import plain_name
from hf_mcqa.data.parsing import Parsed
from hf_mcqa.data.question import Question
from hf_mcqa.errors import DataError

_NUMBER = re.compile(r"-?\d+(\.0+)?")
_ESCAPED_BREAK = re.compile(r"\\n|\\")


@dataclass
class RecordForm:
    """How a classification task's files are read. A classifier saves its form, so `predict` reads the same files."""

    labels: list[str]
    #: The text fields, each with the column names it may have.
    fields: dict[str, list[str]]
    label_columns: list[str]
    #: The column names of a file that has no header.
    columns: list[str] = field(default_factory=list)
    optional: list[str] = field(default_factory=list)
    #: Whether the classifier reads the first field and the others as two segments.
    is_pair: bool = False
    #: Which reading of the labels wins when several fit.
    answer_format: str = "text"
    #: Labels that mean "none"; such rows are left out wherever labels are needed.
    no_label: list[str] = field(default_factory=list)
    #: Whether a backslash, or backslash n, stands for a line break.
    escaped_breaks: bool = False
    quoted: bool = True
    group_by: str | None = None
    metric: str = "accuracy"
    id_column: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """For JSON. Stored runs know their task by a digest of this, from before there was an `id_column`."""
        return {name: value for name, value in asdict(self).items() if name != "id_column" or value}

    @property
    def says_how_labels_are_numbered(self) -> bool:
        return self.answer_format.endswith("_based")

    def record(self, text: str) -> dict[str, str]:
        """A plain text as a row."""
        needed = [name for name in self.fields if name not in self.optional] or list(self.fields)[-1:]
        if len(needed) > 1:
            raise DataError(f"This model reads {' and '.join(needed)}. Pass a dict with those keys, not one text.")
        return {needed[0]: text}

    def why_no_header(self, names: list[str]) -> str:
        needed = ", ".join(name for name in self.fields if name not in self.optional)
        return f"found no header that names {needed}. This row is: {', '.join(names)[:120]}"

    def is_record(self, cells: Mapping[str, Any]) -> bool:
        return self.is_header(list(cells))

    def is_header(self, names: list[str]) -> bool:
        return all(name in self.optional or _first_present(aka, names) for name, aka in self.fields.items())

    def names_without_header(self, rows: list[list[str]]) -> list[str] | None:
        if not self.columns or len(rows[0]) < len(self.columns) or any(rows[0][len(self.columns) :]):
            return None
        # A header with other names must not pass for a record.
        label = dict(zip(self.columns, rows[0], strict=False)).get(self.label_columns[0], "")
        return self.columns if not label or _NUMBER.fullmatch(label) or label in self.labels else None

    def label_column(self, names: Iterable[str]) -> str | None:
        return _first_present(self.label_columns, names)

    def parse(self, cells: Mapping[str, Any], default_id: str) -> Iterator[Parsed]:
        texts = {}
        for name, aliases in self.fields.items():
            if (found := _first_present(aliases, cells)) is None and name not in self.optional:
                raise DataError(f"found no column {name!r} among {', '.join(map(str, cells))}")
            text = cell_text(cells.get(found or ""))
            texts[name] = _ESCAPED_BREAK.sub(" ", text) if self.escaped_breaks else text
        if self.group_by and self.group_by not in texts:
            group = {self.group_by: cell_text(cells.get(_first_present([self.group_by], cells) or ""))}
        else:
            group = {}
        parts = [text for text in texts.values() if text]
        context = parts.pop(0) if self.is_pair and len(parts) > 1 else ""
        id = cell_text(cells.get(_first_present([self.id_column or "id"], cells) or "")) or default_id
        answer = cell_text(cells.get(self.label_column(cells) or ""))
        if answer and answer not in self.labels:
            answer = next((label for label in self.labels if plain_label(label) == plain_label(answer)), answer)
        question = Question(" ".join(parts), self.labels, context=context, id=id, columns=texts | group)
        yield question, answer or None


def plain_label(label: str) -> str:
    """A label without the ways in which typing it varies. Other marks may matter, as in "C" and "C++"."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().replace("_", " ").rstrip(".。").split())


def _first_present(wanted: list[str], names: Iterable[str]) -> str | None:
    present = {plain_name(name): name for name in names}
    return next((present[key] for key in map(plain_name, wanted) if key in present), None)
