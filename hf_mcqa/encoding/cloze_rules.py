"""Cloze rules: which masked texts a candidate is scored on.

A rule takes the text with the candidate filled in, and the candidate's span. It yields (masked text, position to read,
token to read there, weight). Equal texts are later run once, whichever candidates asked for them.
"""

from collections.abc import Callable, Iterator

from hf_mcqa.encoding.tokens import Ids

Probe = tuple[Ids, int, int, float]
Rule = Callable[[Ids, range, int, frozenset[int]], Iterator[Probe]]
_NEIGHBOURS = 2


def _masked(ids: Ids, start: int, stop: int, mask: int) -> Ids:
    return ids[:start] + (mask,) * (stop - start) + ids[stop:]


def left_to_right(ids: Ids, span: range, mask: int, specials: frozenset[int]) -> Iterator[Probe]:
    """Sum over the candidate's tokens, each read with those before it revealed."""
    for position in span:
        yield _masked(ids, position, span.stop, mask), position, ids[position], 1.0


def one_pass(ids: Ids, span: range, mask: int, specials: frozenset[int]) -> Iterator[Probe]:
    """Mean over the candidate's tokens, all masked at once."""
    for position in span:
        yield _masked(ids, span.start, span.stop, mask), position, ids[position], 1 / len(span)


def neighbours(ids: Ids, span: range, mask: int, specials: frozenset[int]) -> Iterator[Probe]:
    """Sum over the tokens beside the filled-in candidate, each masked in turn."""
    for position in (*range(span.start - _NEIGHBOURS, span.start), *range(span.stop, span.stop + _NEIGHBOURS)):
        if 0 <= position < len(ids) and ids[position] not in specials:
            yield _masked(ids, position, position + 1, mask), position, ids[position], 1.0


def reference(ids: Ids, span: range, mask: int, specials: frozenset[int]) -> Iterator[Probe]:
    """Mean of the candidate's tokens at a single mask. Its layout adds no special tokens and reads plain logits."""
    for position in span:
        yield (*ids[: span.start], mask, *ids[span.stop :]), span.start, ids[position], 1 / len(span)


# `in_context` starts as `left_to_right`, and adds `neighbours` only where the best candidates are close.
RULES: dict[str, Rule] = {
    "in_context": left_to_right,
    "left_to_right": left_to_right,
    "one_pass": one_pass,
    "reference": reference,
}
