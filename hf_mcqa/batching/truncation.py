"""What gives way when a question with choices is too long."""

from typing import NamedTuple

from hf_mcqa.batching.examples import Cut
from hf_mcqa.batching.tokens import Ids, last, share_room
from hf_mcqa.data import Question


class Parts(NamedTuple):
    """A question's tokens, with the evidence for each choice."""

    passage: Ids
    stem: Ids
    choices: list[Ids]
    evidence: list[Ids]
    cut: Cut = Cut.NOTHING


def evidence_texts(question: Question) -> list[str]:
    """What follows each choice."""
    evidence = question.evidence or [()] * len(question.choices)
    return ["".join(f" {sentence}" for sentence in sentences) for sentences in evidence]


def truncate(parts: Parts, room: int) -> Parts:
    """Shorten evidence, then the passage, then the longer of stem and choice. All choices see the same text."""
    passage, stem, choices, evidence, _ = parts
    longest = max(map(len, choices))
    no_evidence: list[Ids] = [()] * len(choices)
    spare = room - len(stem) - longest
    if spare >= len(passage):
        spare -= len(passage)
        cut = Cut.EVIDENCE if max(map(len, evidence)) > spare else Cut.NOTHING
        return Parts(passage, stem, choices, [ids[:spare] for ids in evidence], cut)
    if spare >= 0:
        return Parts(passage[:spare], stem, choices, no_evidence, Cut.PASSAGE)
    # The stem gives way down to a quarter of the room before any choice does.
    fair_share, _ = share_room([len(stem), longest], room)
    stem = last(stem, max(room - longest, fair_share // 2, 1))  # what is asked stands at the end
    choice_room = room - len(stem)
    cut = Cut.CHOICE if longest > choice_room else Cut.STEM
    return Parts((), stem, [ids[:choice_room] for ids in choices], no_evidence, cut)
