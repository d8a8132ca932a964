"""Where a cloze question's blank is."""

import re

from hf_mcqa.data.question import Question
from hf_mcqa.errors import DataError

# Only the first kind found in a text counts, so a dash or a snake_case name beside a real blank stays text.
_KINDS = [
    re.compile(r"[(（]\s*[_＿]{2,}\s*[)）]|[_＿]{2,}|＿|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])"),
    re.compile(r"\[MASK\]|<mask>|\[blank\]|<blank>|\{\{?blank\}\}?|@placeholder", re.IGNORECASE),
    re.compile(r"[(（]\s+[)）]|[\[［]\s+[\]］]|【\s*】|（）|(?<!\w)\(\)"),
    re.compile(r"-{3,}|[—―－]{3,}|[○〇□]{2,}|\.{5,}"),
]
# Most texts have no blank, and one quick look shows it: each kind above holds one of these.
_ANY_SIGN = re.compile(r"[_＿\[<{@(（［【—―－○〇□]|---|\.\.\.")


def split_at_blanks(text: str) -> list[str]:
    """The text around the blanks: "I ___ it" gives ["I ", " it"]. One piece means that there is no blank."""
    if not _ANY_SIGN.search(text):
        return [text]
    for kind in _KINDS:
        if len(pieces := kind.split(text)) > 1:
            return pieces
    return [text]


def has_blank(question: Question) -> bool:
    """Whether the question asks about exactly one blank."""
    blanks = len(split_at_blanks(question.stem)) - 1
    return blanks == 1 if question.blank is None else 0 <= question.blank < blanks


def locate_blank(question: Question) -> tuple[list[str], list[str]]:
    """The pieces of text before and after the blank that is asked about; other blanks lie between the pieces."""
    pieces = split_at_blanks(question.stem)
    if not has_blank(question):
        found = "no blank" if len(pieces) == 1 else f"{len(pieces) - 1} blanks"
        raise DataError(
            f"Question {question.id} ({question.stem[:60]!r}) has {found}. A cloze question needs one, such as ___, "
            "or a `blank` column that says which is meant, from 0."
        )
    cut = (question.blank or 0) + 1
    return pieces[:cut], pieces[cut:]
