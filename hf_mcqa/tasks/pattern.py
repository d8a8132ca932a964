"""`pattern`, PET's: fill a pattern with a record, and read the verbalizer's words at its mask."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self

from transformers import PreTrainedConfig

from hf_mcqa.batching.examples import Cut, Example
from hf_mcqa.batching.gaps import Gap, tokenize_gaps
from hf_mcqa.batching.tokens import Ids, TextTokenizer, share_room
from hf_mcqa.data import Question
from hf_mcqa.data.blanks import locate_blank
from hf_mcqa.errors import DataError, SettingsError
from hf_mcqa.tasks.masked_lm import Frame, MaskedLmTask, one_pass, probe
from hf_mcqa.tasks.pattern_text import CHOICE, MASK, SEPARATOR, VERDICTS, Prompt, field_names

_SPACES = re.compile(r"\s+")


@dataclass(frozen=True)
class PatternTask(MaskedLmTask):
    name = "pattern"

    #: The prompt, as JSON holds it.
    wording: dict[str, Any] | None = None
    #: Whether every word of the verbalizer is one token. Their logits then compare as they are.
    has_single_tokens: bool = False

    def fit(self, config: PreTrainedConfig, questions: Sequence[Question], trains: bool) -> Self:
        if self.wording is None:
            raise SettingsError("Only `hf-mcqa pet` makes a model in the pattern layout. Choose another --layout.")
        return self

    @cached_property
    def prompt(self) -> Prompt:
        assert self.wording
        return Prompt.from_json(self.wording)

    @classmethod
    def of(cls, prompt: Prompt, tokenize: TextTokenizer, max_seq_length: int) -> Self:
        """The task for `prompt`, whose words the model must be able to tell apart."""
        task = cls(max_seq_length, wording=asdict(prompt))
        if not prompt.verbalizer:
            return task
        fields = dict.fromkeys(field_names(prompt.pattern), "a")
        frame = task._frame(fields, list(prompt.verbalizer.values()), tokenize)
        labels: dict[Ids, str] = {}
        for (label, words), phrases in zip(prompt.verbalizer.items(), frame.candidates, strict=True):
            for word, ids in zip(words, phrases, strict=True):
                if not ids or tokenize.unknown_id in ids:
                    raise SettingsError(f"The model's vocabulary cannot spell the verbalizer's {word!r}.")
                if labels.setdefault(ids, label) != label:
                    raise SettingsError(f"To this model, {word!r} is the same as the word for {labels[ids]!r}.")
        return replace(task, has_single_tokens=all(len(ids) == 1 for ids in labels))

    @property
    def judges_choices(self) -> bool:
        """Whether the mask is a verdict on each choice in turn."""
        return CHOICE in field_names(self.prompt.pattern) and set(self.prompt.verbalizer or ()) == set(VERDICTS)

    def check(self, questions: Sequence[Question], tokenize: TextTokenizer) -> None:
        labels = self.prompt.verbalizer
        for question in questions if labels and not self.judges_choices else ():
            if not set(question.choices) <= set(labels or ()):
                raise DataError(
                    f"Question {question.id}: this model is a classifier, so the choices must be {list(labels or ())}."
                )
        super().check(questions, tokenize)

    def usage(self, name: str) -> str:
        return self.predictor_usage(name, dict.fromkeys(field_names(self.prompt.pattern), "..."))

    def encode(self, questions: Sequence[Question], tokenize: TextTokenizer) -> list[Example]:
        encode = self._verdicts if self.judges_choices else self._choices
        return [encode(question, tokenize) for question in questions]

    def _choices(self, question: Question, tokenize: TextTokenizer) -> Example:
        """One text, whose mask each choice fills, or its words do."""
        words = self.prompt.verbalizer
        phrases = [words[choice] if words else [choice] for choice in question.choices]
        return self._probe(self._frame(self._fields(question), phrases, tokenize), tokenize)

    def _verdicts(self, question: Question, tokenize: TextTokenizer) -> Example:
        """One text a choice, scored as the word for right less the word for wrong."""
        assert self.prompt.verbalizer
        phrases = [self.prompt.verbalizer[verdict] for verdict in VERDICTS]
        frames = [self._frame(self._fields(question) | {CHOICE: c}, phrases, tokenize) for c in question.choices]
        parts = [self._probe(frame, tokenize) for frame in frames]
        for choice, part in enumerate(parts):
            part.reads = [
                read._replace(choice=choice, weight=-read.weight if read.choice else read.weight) for read in part.reads
            ]
        return Example.joined(parts, choices=len(parts))

    def _probe(self, frame: Frame, tokenize: TextTokenizer) -> Example:
        return probe(frame, one_pass, tokenize, normalised=not self.has_single_tokens)

    def _fields(self, question: Question) -> dict[str, str]:
        """The text of each field that the pattern uses."""
        names = field_names(self.prompt.pattern)
        texts = {"context": question.context, "question": question.stem}
        if "before_blank" in names:
            before, after = locate_blank(question)
            texts |= {"before_blank": "_".join(before), "after_blank": "_".join(after)}
        if self.prompt.verbalizer and not self.judges_choices:
            texts = _record_texts(question, names)
        for name in texts.keys() & self.prompt.stripped:
            texts[name] = texts[name].rstrip(".!?。！？")
        return {name: text for name, text in texts.items() if name in names}

    def _frame(self, fields: dict[str, str], phrases: list[list[str]], tokenize: TextTokenizer) -> Frame:
        """The filled pattern. If too long, it loses the ends of its fields, the longest first; never its own words."""
        cut = Cut.NOTHING
        while True:
            frame = self._fill(fields, phrases, tokenize)
            longest_phrase = max(len(phrase) for alternatives in frame.candidates for phrase in alternatives)
            excess = len(frame.text.ids) - 1 + longest_phrase - self.max_seq_length
            if excess <= 0:
                return frame._replace(cut=cut)
            ids = tokenize(fields.values())
            lengths = [len(ids[text]) for text in fields.values()]
            kept = share_room(lengths, sum(lengths) - excess)
            # Without offsets, a share of the tokens is taken as that share of the characters, and measured again.
            fields = {
                name: text[: len(text) * keep // max(length, 1)]
                for (name, text), length, keep in zip(fields.items(), lengths, kept, strict=True)
            }
            cut = Cut.PASSAGE

    def _fill(self, fields: dict[str, str], phrases: list[list[str]], tokenize: TextTokenizer) -> Frame:
        pieces, marks = [""], []
        for literal, name in self.prompt.pattern:
            pieces[-1] += literal
            if name in (MASK, SEPARATOR):
                pieces.append("")
                marks.append(name)
            elif name:
                pieces[-1] += fields[name]
        segment = marks.index(MASK)
        left = _SPACES.sub(" ", pieces.pop(segment)).lstrip()
        right = _SPACES.sub(" ", pieces.pop(segment)).rstrip()
        other_segments = [" ".join(piece.split()) for piece in pieces]
        words = [word for alternatives in phrases for word in alternatives]
        if not left and _are_shorter_after_a_space(words, tokenize):
            left = " "
        ((before, found, after),) = tokenize_gaps(tokenize, [Gap(left, words, right)])
        ids = tokenize(other_segments)
        texts = [ids[text] for text in other_segments]
        texts.insert(segment, (*before, tokenize.mask_id, *after))
        text = (tokenize.pair if other_segments else tokenize.single).fill(*texts)
        in_order = iter(found)
        candidates = [[next(in_order) for _ in alternatives] for alternatives in phrases]
        return Frame(text._replace(anchor=text.ids.index(tokenize.mask_id)), candidates, Cut.NOTHING)


def _record_texts(record: Question, names: list[str]) -> dict[str, str]:
    """A record's fields. A `Question` that was not read as one has its passage and its stem for them."""
    if all(name in record.columns for name in names):
        return dict(record.columns)
    texts = dict.fromkeys(names, "") | {names[0]: record.context}
    return texts | {names[-1]: f"{texts[names[-1]]} {record.stem}".strip()}


def _are_shorter_after_a_space(words: list[str], tokenize: TextTokenizer) -> bool:
    """Whether `words` take fewer tokens after a space, as they may in a byte-level vocabulary."""
    ids = tokenize([*words, *(f" {word}" for word in words)])
    return sum(len(ids[f" {word}"]) for word in words) < sum(len(ids[word]) for word in words)
