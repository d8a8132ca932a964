"""Sharing a sequence's room among its parts."""

from collections.abc import Sequence

from hf_mcqa.batching.tokens import Ids
from hf_mcqa.errors import SettingsError


def share_room(lengths: Sequence[int], room: int) -> list[int]:
    """How much of each part to keep when the longest is shortened first.

    >>> share_room([100, 3, 40], 33)
    [15, 3, 15]
    """
    if room < sum(map(bool, lengths)):
        raise SettingsError("--max_seq_length leaves no room for the question's text. Raise it.")
    kept = list(lengths)
    for done, index in enumerate(sorted(range(len(kept)), key=kept.__getitem__)):
        kept[index] = min(kept[index], room // (len(kept) - done))
        room -= kept[index]
    return kept


def last(ids: Ids, count: int) -> Ids:
    return ids[max(len(ids) - count, 0) :]
