"""A pattern as a cloze layout: fill it with a record, and read the verbalizer's words at its mask."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from hf_mcqa.data import Question
from hf_mcqa.data.blanks import locate_blank
from hf_mcqa.encoding.cloze import ClozeLayout, Frame, Gap, tokenize_gaps
from hf_mcqa.encoding.collators import Collator
from hf_mcqa.encoding.examples import Cut, Example, Read
from hf_mcqa.encoding.settings import ScoringOptions
from hf_mcqa.encoding.tokens import TextTokenizer
from hf_mcqa.encoding.truncation import share_room
from hf_mcqa.errors import SettingsError
from hf_mcqa.pet.task import CHOICE, MASK, SEPARATOR, VERDICTS, Prompt, field_names

_SCORING = "one_pass"
_SPACES = re.compile(r"\s+")


class PatternLayout(ClozeLayout):
    def __init__(self, tokenize: TextTokenizer, max_length: int, prompt: Prompt) -> None:
        super().__init__(tokenize, max_length, _SCORING)
        self.prompt = prompt
        self.names = field_names(prompt.pattern)
        self.judges_choices = CHOICE in self.names and set(prompt.verbalizer or ()) == set(VERDICTS)
        if prompt.verbalizer:
            frame = self._frame(dict.fromkeys(self.names, "a"), list(prompt.verbalizer.values()))
            self._check_words(frame)
            self.normalised = any(len(phrase) > 1 for phrases in frame.candidates for phrase in phrases)

    def encode(self, questions: Sequence[Question]) -> list[Example]:
        return [self._verdicts(q) if self.judges_choices else self.example(self._choices(q)) for q in questions]

    def _choices(self, question: Question) -> Frame:
        words = self.prompt.verbalizer
        return self._frame(self._fields(question), [words[c] if words else [c] for c in question.choices])

    def _verdicts(self, question: Question) -> Example:
        """One text a choice, scored as the word for right less the word for wrong."""
        assert self.prompt.verbalizer
        phrases = [self.prompt.verbalizer[verdict] for verdict in VERDICTS]
        parts = [self.example(self._frame(self._fields(question) | {CHOICE: c}, phrases)) for c in question.choices]
        whole = replace(parts[0], sequences=[], reads=[], choices=len(parts), cut=max(part.cut for part in parts))
        for choice, part in enumerate(parts):
            whole.reads += [
                Read(len(whole.sequences) + sequence, position, token, choice, -weight if is_wrong else weight)
                for sequence, position, token, is_wrong, weight in part.reads
            ]
            whole.sequences += part.sequences
        return whole

    def _fields(self, question: Question) -> dict[str, str]:
        texts = {"context": question.context, "question": question.stem}
        if "before_blank" in self.names:
            before, after = locate_blank(question)
            texts |= {"before_blank": "_".join(before), "after_blank": "_".join(after)}
        if self.prompt.verbalizer and not self.judges_choices:
            texts = dict(question.columns)
        return {
            n: text.rstrip(".!?。！？") if n in self.prompt.stripped else text
            for n, text in texts.items()
            if n in self.names
        }

    def _frame(self, fields: dict[str, str], phrases: list[list[str]]) -> Frame:
        """Too long a text loses the ends of its fields, the longest first; never any of the pattern."""
        cut = Cut.NOTHING
        while True:
            frame = self._fill(fields, phrases)
            excess = len(frame.text.ids) - 1 + max(len(p) for c in frame.candidates for p in c) - self.max_length
            if excess <= 0:
                return frame._replace(cut=cut)
            ids = self.tokenize(fields.values())
            lengths = [len(ids[text]) for text in fields.values()]
            kept = share_room(lengths, sum(lengths) - excess)
            # Without offsets, a share of the tokens is taken as that share of the characters, and measured again.
            fields = {
                name: text[: len(text) * keep // max(length, 1)]
                for (name, text), length, keep in zip(fields.items(), lengths, kept, strict=True)
            }
            cut = Cut.PASSAGE

    def _fill(self, fields: dict[str, str], phrases: list[list[str]]) -> Frame:
        pieces, marks = [""], []
        for literal, name in self.prompt.pattern:
            pieces[-1] += literal
            if name in (MASK, SEPARATOR):
                pieces.append("")
                marks.append(name)
            elif name:
                pieces[-1] += fields[name]
        segment = marks.index(MASK)
        left, right = _SPACES.sub(" ", pieces.pop(segment)).lstrip(), _SPACES.sub(" ", pieces.pop(segment)).rstrip()
        others = [" ".join(piece.split()) for piece in pieces]
        words = [word for alternatives in phrases for word in alternatives]
        if not left:  # a byte-level vocabulary may know a word whole only after a space
            sizes = self.tokenize([*words, *(f" {word}" for word in words)])
            left = " " * (sum(len(sizes[f" {word}"]) - len(sizes[word]) for word in words) < 0)
        ((before, found, after),) = tokenize_gaps(self.tokenize, [Gap(left, words, right)])
        ids = self.tokenize(others)
        texts = [ids[text] for text in others]
        texts.insert(segment, (*before, self.mask, *after))
        text = (self.tokenize.pair if others else self.tokenize.single).fill(*texts)
        in_order = iter(found)
        candidates = [[next(in_order) for _ in alternatives] for alternatives in phrases]
        return Frame(text._replace(anchor=text.ids.index(self.mask)), candidates, Cut.NOTHING)

    def _check_words(self, frame: Frame) -> None:
        seen: dict[Any, str] = {}
        for (label, words), phrases in zip((self.prompt.verbalizer or {}).items(), frame.candidates, strict=True):
            for word, ids in zip(words, phrases, strict=True):
                if not ids or self.tokenize.tokenizer.unk_token_id in ids:
                    raise SettingsError(f"The model's vocabulary cannot spell the verbalizer's {word!r}.")
                if seen.setdefault(ids, label) != label:
                    raise SettingsError(f"To this model, {word!r} is the same as the word for {seen[ids]!r}.")


def pattern_collator(tokenizer: Any, prompt: Prompt, max_length: int, packing: bool) -> Collator:
    tokenize = TextTokenizer(tokenizer)
    settings = ScoringOptions("cloze", scoring=_SCORING, max_seq_length=max_length)
    return Collator(tokenize, PatternLayout(tokenize, max_length, prompt), settings, packing)
