"""PET's patterns and verbalizers, as text. Reading them does not load torch."""

from dataclasses import dataclass
from typing import Any, Self

MASK, SEPARATOR, CHOICE = "mask", "sep", "choice"
VERDICTS = ("right", "wrong")

#: A pattern, as (literal text, then a field's name or None).
Pattern = tuple[tuple[str, str | None], ...]
#: Each label's phrases.
Verbalizer = dict[str, list[str]]


@dataclass(frozen=True)
class Prompt:
    """A pattern with one verbalizer. With none, a question's own choices fill the mask."""

    name: str
    pattern: Pattern
    verbalizer: Verbalizer | None
    #: Fields whose last punctuation mark is dropped.
    stripped: tuple[str, ...] = ()

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        pattern = tuple((literal, name) for literal, name in stored["pattern"])
        return cls(stored["name"], pattern, stored["verbalizer"], tuple(stored["stripped"]))


def field_names(pattern: Pattern) -> list[str]:
    return [name for _, name in pattern if name and name not in (MASK, SEPARATOR)]
