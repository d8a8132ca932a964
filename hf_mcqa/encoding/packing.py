"""Where each sequence of a batch is stored: its row, and its first column there."""

from bisect import bisect_left, insort
from collections.abc import Sequence
from typing import NamedTuple

# Measured on a CPU: in rows of this width, attention costs as much as the rest of a layer.
_ATTENTION_BREAK_EVEN = 800
_WIDTHS_TRIED = 12
_NARROWEST_FIXED_ROW = 128


class Placement(NamedTuple):
    rows: int
    width: int
    #: For each sequence, row * width + column.
    starts: list[int]


def best_fit(lengths: Sequence[int], width: int) -> Placement:
    """Longest first, each into the fullest row that still holds it.

    >>> best_fit([3, 5, 2], width=5)
    Placement(rows=2, width=5, starts=[5, 0, 8])
    """
    starts = [0] * len(lengths)
    gaps: list[tuple[int, int]] = []  # (free columns, row), sorted
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        found = bisect_left(gaps, (lengths[index], 0))
        free, row = gaps.pop(found) if found < len(gaps) else (width, len(gaps))
        starts[index] = (row + 1) * width - free
        insort(gaps, (free - lengths[index], row))
    return Placement(len(gaps), width, starts)


def cheapest_rows(lengths: Sequence[int]) -> Placement:
    """The packing with the least arithmetic: wider rows waste fewer columns, but attention costs their square."""
    longest = max(lengths)
    widths = {longest + step * max(longest, 48) // _WIDTHS_TRIED for step in range(_WIDTHS_TRIED + 1)}
    placements = (best_fit(lengths, width) for width in sorted(widths))
    return min(placements, key=lambda p: p.rows * p.width * (_ATTENTION_BREAK_EVEN + p.width))


def fixed_rows(lengths: Sequence[int]) -> Placement:
    """A packing in one of few shapes, for devices that compile or capture each shape they meet."""
    placement = best_fit(lengths, max(round_up(max(lengths), steps=1), _NARROWEST_FIXED_ROW))
    return placement._replace(rows=round_up(placement.rows, steps=4))


def one_per_row(lengths: Sequence[int], pad_left: bool, fixed: bool) -> Placement:
    """Plain padding."""
    width = round_up(max(lengths), steps=2) if fixed else max(lengths)
    starts = [row * width + (width - length if pad_left else 0) for row, length in enumerate(lengths)]
    return Placement(len(lengths), width, starts)


def round_up(count: int, steps: int) -> int:
    """The next size on a ladder with `steps` rungs to each doubling.

    >>> [round_up(count, steps=4) for count in (3, 17, 33, 40)]
    [3, 20, 40, 40]
    """
    rung = max((1 << max(count - 1, 1).bit_length()) // (2 * steps), 1)
    return -(-count // rung) * rung
