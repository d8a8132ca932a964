"""What the tasks that read the pretrained masked-LM head share, and the rules that score candidates for a blank."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from hf_mcqa.batching.batches import Batch
from hf_mcqa.batching.examples import Cut, Example, Read, Tokens
from hf_mcqa.batching.tokens import Ids, TextTokenizer
from hf_mcqa.modeling.heads import masked_lm_scores
from hf_mcqa.modeling.model import ChoiceModel
from hf_mcqa.modeling.task import MASKED_LM, Task, View

_NEIGHBOURS = 2


class Frame(NamedTuple):
    """A text with one mask, at its anchor, and what may stand there: one or more phrases for each choice."""

    text: Tokens
    candidates: list[list[Ids]]
    cut: Cut


class Probe(NamedTuple):
    """A masked text, and the token to read at one position of it. Equal texts are run once."""

    masked: Ids
    position: int
    token: int
    weight: float


#: From the text with a candidate filled in, and the candidate's span, to the probes that score it.
Rule = Callable[[Ids, range, TextTokenizer], Iterator[Probe]]


def _masked(ids: Ids, start: int, stop: int, tokenize: TextTokenizer) -> Ids:
    return ids[:start] + (tokenize.mask_id,) * (stop - start) + ids[stop:]


def left_to_right(ids: Ids, span: range, tokenize: TextTokenizer) -> Iterator[Probe]:
    """The sum over the candidate's tokens, each read with those before it revealed."""
    for position in span:
        yield Probe(_masked(ids, position, span.stop, tokenize), position, ids[position], 1.0)


def one_pass(ids: Ids, span: range, tokenize: TextTokenizer) -> Iterator[Probe]:
    """The mean over the candidate's tokens, all masked at once."""
    masked = _masked(ids, span.start, span.stop, tokenize)
    return (Probe(masked, position, ids[position], 1 / len(span)) for position in span)


def reference(ids: Ids, span: range, tokenize: TextTokenizer) -> Iterator[Probe]:
    """The mean of the candidate's tokens at a single mask. It goes with plain logits, and no special tokens."""
    masked = (*ids[: span.start], tokenize.mask_id, *ids[span.stop :])
    return (Probe(masked, span.start, ids[position], 1 / len(span)) for position in span)


def neighbours(ids: Ids, span: range, tokenize: TextTokenizer) -> Iterator[Probe]:
    """The sum over the tokens beside the filled-in candidate, each masked in turn."""
    for position in (*range(span.start - _NEIGHBOURS, span.start), *range(span.stop, span.stop + _NEIGHBOURS)):
        if 0 <= position < len(ids) and ids[position] not in tokenize.special_ids:
            yield Probe(_masked(ids, position, position + 1, tokenize), position, ids[position], 1.0)


def probe(frame: Frame, rule: Rule, tokenize: TextTokenizer, normalised: bool = True) -> Example:
    """The example that scores a frame's candidates by `rule`: with log-probabilities, or else with plain logits."""
    ids, types, blank = frame.text.ids, frame.text.types, frame.text.anchor
    numbers: dict[Ids, int] = {}
    reads = []
    for choice, phrases in enumerate(frame.candidates):
        for phrase in phrases:
            filled = ids[:blank] + phrase + ids[blank + 1 :]
            for masked, position, token, weight in rule(filled, range(blank, blank + len(phrase)), tokenize):
                sequence = numbers.setdefault(masked, len(numbers))
                reads += tokenize.known(Read(sequence, position, token, choice, weight / len(phrases)))
    sequences = []
    for masked in numbers:
        added = (types[blank],) * (len(masked) - len(ids))
        sequences.append(Tokens(masked, types[:blank] + added + types[blank:]))
    unspelled = tokenize.unspelled([sum(phrases, ()) for phrases in frame.candidates])
    return Example(sequences, reads, len(frame.candidates), frame.cut, frame.text, normalised, unspelled)


@dataclass(frozen=True)
class MaskedLmTask(Task):
    shares_sequences = True
    read_from = "the blank"
    has_a_view_each = False
    hub_tag = "fill-mask"

    @property
    def stock_class(self) -> str:
        return MASKED_LM

    def score(self, model: ChoiceModel, batch: Batch) -> Tensor:
        return masked_lm_scores(model, batch)

    def view(self, model: ChoiceModel, example: Example, choice: int) -> View:
        """The blank; or where the question has none, the choice's first mask."""
        if example.text:
            return View(example.text, [example.text.anchor])
        tokens, sources = super().view(model, example, choice)
        return View(tokens, sources[:1])
