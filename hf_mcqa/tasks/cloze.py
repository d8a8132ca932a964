"""`cloze`: masks in the blank, scored by the pretrained masked-LM head."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from torch import Tensor
from transformers import PreTrainedConfig

from hf_mcqa.batching.batches import Batch
from hf_mcqa.batching.examples import Cut, Example, Read, Tokens
from hf_mcqa.batching.gaps import around_blank, tokenize_gaps
from hf_mcqa.batching.tokens import NO_SPECIAL_TOKENS, Ids, Template, TextTokenizer, last, share_room
from hf_mcqa.data import Question
from hf_mcqa.data.blanks import has_blank
from hf_mcqa.data.kinds import question_kind
from hf_mcqa.errors import DataError
from hf_mcqa.modeling.heads import masked_lm_scores
from hf_mcqa.modeling.model import ChoiceModel
from hf_mcqa.modeling.task import MASKED_LM, MULTIPLE_CHOICE, Rescore, Task, View

# The second look is for candidates within so many nats of the best. It reads so many tokens, and scores so many.
_CLOSE, _NEARBY, _NEIGHBOURS = 4.0, 24, 2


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


def probe(frame: Frame, rule: Rule, tokenize: TextTokenizer) -> Example:
    """The example that scores a frame's candidates by `rule`."""
    ids, types, blank = frame.text.ids, frame.text.types, frame.text.anchor
    numbers: dict[Ids, int] = {}
    reads = []
    for choice, phrases in enumerate(frame.candidates):
        for phrase in phrases:
            filled = ids[:blank] + phrase + ids[blank + 1 :]
            for masked, position, token, weight in rule(filled, range(blank, blank + len(phrase)), tokenize):
                sequence = numbers.setdefault(masked, len(numbers))
                reads.append(Read(sequence, position, token, choice, weight / len(phrases)))
    sequences = []
    for masked in numbers:
        added = (types[blank],) * (len(masked) - len(ids))
        sequences.append(Tokens(masked, types[:blank] + added + types[blank:]))
    return Example(sequences, reads, len(frame.candidates), frame.cut, frame.text)


@dataclass(frozen=True)
class MaskedLmTask(Task):
    """What the tasks that read the pretrained masked-LM head share."""

    shares_sequences = True
    read_from = "the blank"
    has_a_view_each = False
    hub_tag = "fill-mask"
    sample_question = "Fish live in ___."

    @property
    def stock_class(self) -> str:
        return MASKED_LM

    @property
    def normalised(self) -> bool:
        """Whether it reads log-probabilities, and not plain logits."""
        return True

    def score(self, model: ChoiceModel, batch: Batch) -> Tensor:
        return masked_lm_scores(model, batch, self.normalised)

    def learning_rate(self, config: PreTrainedConfig) -> float:
        """Half the usual rate, since the head is already trained. ALBERT's is halved already."""
        usual = super().learning_rate(config)
        return usual if config.model_type == "albert" else max(usual / 2, 1e-5)

    def view(self, model: ChoiceModel, example: Example, choice: int) -> View:
        assert example.text
        return View(example.text, [example.text.anchor])


@dataclass(frozen=True)
class ClozeTask(MaskedLmTask):
    name = "cloze"

    #: None is in_context, the most accurate rule, until the model is trained by left_to_right.
    scoring: str | None = None

    @classmethod
    def suits(cls, config: PreTrainedConfig, questions: Sequence[Question] | None) -> bool:
        if questions is None:
            return not any(name.endswith(MULTIPLE_CHOICE) for name in config.architectures or ())
        return bool(questions) and all(map(has_blank, questions))

    @property
    def normalised(self) -> bool:
        return self.scoring != "reference"

    def trained(self) -> Self:
        return replace(self, scoring=self.scoring or "left_to_right")

    def check(self, questions: Sequence[Question], tokenize: TextTokenizer) -> None:
        if odd := next((question for question in questions if not has_blank(question)), None):
            raise DataError(
                f"Question {odd.id} ({odd.stem[:60]!r}) does not have exactly one blank, such as ___, and this model "
                "can only fill blanks. For other questions, fine-tune one with hf-mcqa train."
            )
        super().check(questions, tokenize)

    def encode(self, questions: Sequence[Question], tokenize: TextTokenizer) -> list[Example]:
        rule = {"one_pass": one_pass, "reference": reference}.get(self.scoring or "", left_to_right)
        return [probe(frame, rule, tokenize) for frame in self.frames(questions, tokenize)]

    def frames(self, questions: Sequence[Question], tokenize: TextTokenizer) -> list[Frame]:
        template, mask = self._template(tokenize), tokenize.mask_id
        texts = [around_blank(question) for question in questions]
        ids = tokenize(piece for before, _, after in texts for piece in (*before, *after))
        isolated = tokenize_gaps(tokenize, [gap for _, gap, _ in texts])
        frames = []
        for question, (before, _, after), (left, candidates, right) in zip(questions, texts, isolated, strict=True):
            # A passage's other blanks are one mask each.
            left = tuple(id for piece in before for id in (*ids[piece], mask)) + left
            right += tuple(id for piece in after for id in (mask, *ids[piece]))
            room = self.max_seq_length - template.size - max(map(len, candidates))
            if room < 2 or not all(candidates):
                problem = "is too long for --max_seq_length" if room < 2 else "has no tokens"
                raise DataError(f"Question {question.id}: a choice {problem}.")
            keep_left, keep_right = share_room([len(left), len(right)], room)
            text = _with_mask(template, last(left, keep_left), mask, right[:keep_right])
            cut = Cut.PASSAGE if len(left) + len(right) > room else Cut.NOTHING
            frames.append(Frame(text, [[phrase] for phrase in candidates], cut))
        return frames

    def revise(
        self, examples: list[Example], scores: list[np.ndarray], tokenize: TextTokenizer, rescore: Rescore
    ) -> list[np.ndarray]:
        """By in_context, the probability of a question's close candidates is shared anew among them."""
        if self.scoring not in (None, "in_context"):
            return scores
        looks = []
        for example, row in zip(examples, scores, strict=True):
            close = np.flatnonzero(row > row.max() - _CLOSE)
            if len(close) > 1 and (look := _second_look(example, close.tolist(), tokenize)).reads:
                looks.append((row, close, look))
        for (row, close, _), added in zip(looks, rescore([look for _, _, look in looks]), strict=True):
            revised = row[close] + added[close]
            row[close] = revised - np.logaddexp.reduce(revised) + np.logaddexp.reduce(row[close])
        return scores

    def groups(self, question: Question, tokenize: TextTokenizer) -> dict[str, str]:
        (frame,) = self.frames([question], tokenize)
        is_single = all(len(phrase) == 1 for (phrase,) in frame.candidates)
        return {"Kind": question_kind(question.choices), "Choices": "one token" if is_single else "several tokens"}

    def _template(self, tokenize: TextTokenizer) -> Template:
        return tokenize.single if self.normalised else NO_SPECIAL_TOKENS


def _with_mask(template: Template, left: Ids, mask: int, right: Ids) -> Tokens:
    return template.fill((*left, mask, *right))._replace(anchor=len(template.specials[0]) + len(left))


def _second_look(example: Example, contenders: Collection[int], tokenize: TextTokenizer) -> Example:
    """How well each contender, filled in, predicts the tokens beside it. Only the nearby text is read."""
    assert example.text
    ids, blank = example.text.ids, example.text.anchor
    specials_before, specials_after = map(len, tokenize.single.specials)
    left, right = ids[specials_before:blank], ids[blank + 1 : len(ids) - specials_after]
    text = _with_mask(tokenize.single, last(left, _NEARBY), tokenize.mask_id, right[:_NEARBY])
    candidates = [
        [tuple(read.token for read in example.reads if read.choice == choice)] if choice in contenders else []
        for choice in range(example.choices)
    ]
    return probe(Frame(text, candidates, example.cut), neighbours, tokenize)
