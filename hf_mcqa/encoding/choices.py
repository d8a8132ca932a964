"""The layouts that pool hidden states: `pair`, `joint`, and `text` for classification."""

from collections.abc import Sequence

from hf_mcqa.data import Question
from hf_mcqa.encoding.examples import Cut, Example, Read, Tokens
from hf_mcqa.encoding.tokens import Ids, TextTokenizer
from hf_mcqa.encoding.truncation import last, share_room
from hf_mcqa.errors import DataError


class PairLayout:
    """One sequence a choice: `[CLS] passage stem [SEP] choice evidence [SEP]`."""

    normalised = False

    def __init__(self, tokenize: TextTokenizer, max_length: int, question_prefix: str, choice_prefix: str) -> None:
        self.tokenize = tokenize
        self.room = max_length - tokenize.pair.size
        self.question_prefix = question_prefix
        self.choice_prefix = choice_prefix

    def encode(self, questions: Sequence[Question]) -> list[Example]:
        texts = [self._texts(question) for question in questions]
        ids = self.tokenize(text for parts in texts for part in parts for text in part)
        examples = []
        for (passage, stem), choices, evidence in texts:
            first, choice_ids, evidence_ids, cut = self._truncate(
                ids[passage], ids[stem], [ids[text] for text in choices], [ids[text] for text in evidence]
            )
            pairs = [self.tokenize.pair.fill(first, c + e) for c, e in zip(choice_ids, evidence_ids, strict=True)]
            start = len(first) + sum(map(len, self.tokenize.pair.specials[:2]))
            sequences, places = self._arrange(pairs, start)
            reads = [
                Read(sequence, offset + step, 0, choice, 1 / length)
                for choice, (sequence, offset) in enumerate(places)
                for length in [max(len(choice_ids[choice]), 1)]
                for step in range(length)
            ]
            examples.append(Example(sequences, reads, len(choices), cut))
        return examples

    def _arrange(self, pairs: list[Tokens], start: int) -> tuple[list[Tokens], list[tuple[int, int]]]:
        """The sequences, and each choice's (sequence, first position). In `pairs`, choices begin at `start`."""
        return pairs, [(index, start) for index in range(len(pairs))]

    def _texts(self, question: Question) -> tuple[list[str], list[str], list[str]]:
        stem = (" " if question.context and question.stem else "") + self.question_prefix + question.stem
        evidence = question.evidence or [()] * len(question.choices)
        return (
            [question.context, stem],
            [self.choice_prefix + choice for choice in question.choices],
            ["".join(f" {sentence}" for sentence in sentences) for sentences in evidence],
        )

    def _truncate(
        self, passage: Ids, stem: Ids, choices: list[Ids], evidence: list[Ids]
    ) -> tuple[Ids, list[Ids], list[Ids], Cut]:
        """Shorten evidence, then the passage, then the longer of stem and choice. All choices see the same text."""
        longest = max(map(len, choices))
        spare = self.room - len(stem) - longest
        if spare >= len(passage):
            spare -= len(passage)
            cut = Cut.EVIDENCE if max(map(len, evidence)) > spare else Cut.NOTHING
            return passage + stem, choices, [ids[:spare] for ids in evidence], cut
        if spare >= 0:
            return passage[:spare] + stem, choices, [()] * len(choices), Cut.PASSAGE
        # The stem gives way down to a quarter of the room before any choice does.
        stem_room = max(self.room - longest, share_room([len(stem), longest], self.room)[0] // 2, 1)
        stem = last(stem, stem_room)  # what is asked stands at the end
        choice_room = self.room - len(stem)
        cut = Cut.CHOICE if longest > choice_room else Cut.STEM
        return stem, [ids[:choice_room] for ids in choices], [()] * len(choices), cut


class JointLayout(PairLayout):
    """One sequence a question: `[CLS] stem [SEP] choice [SEP] choice [SEP] ...`, each choice at the same position."""

    def _arrange(self, pairs: list[Tokens], start: int) -> tuple[list[Tokens], list[tuple[int, int]]]:
        ids, types = pairs[0].ids[:start], pairs[0].types[:start]
        positions, branches = tuple(range(start)), (0,) * start
        places = []
        for branch, pair in enumerate(pairs, 1):
            places.append((0, len(ids)))
            ids += pair.ids[start:]
            types += pair.types[start:]
            positions += tuple(range(start, len(pair.ids)))
            branches += (branch,) * (len(pair.ids) - start)
        return [Tokens(ids, types, 0, positions, branches)], places


class TextLayout:
    """Classification: `[CLS] stem [SEP]`, or `[CLS] passage [SEP] stem [SEP]`. Each choice names one of the head's
    `classes`; with none given, they are the choices in their order."""

    normalised = False

    def __init__(self, tokenize: TextTokenizer, max_length: int, classes: Sequence[str] = ()) -> None:
        self.tokenize = tokenize
        self.max_length = max_length
        self.classes = classes
        self._outputs = {name.casefold(): index for index, name in enumerate(classes)}
        self._outputs |= {name: index for index, name in enumerate(classes)}

    def encode(self, questions: Sequence[Question]) -> list[Example]:
        ids = self.tokenize(text for question in questions for text in (question.context, question.stem))
        examples = []
        for question in questions:
            parts = [ids[question.context], ids[question.stem]] if question.context else [ids[question.stem]]
            template = self.tokenize.pair if question.context else self.tokenize.single
            lengths = [len(part) for part in parts]
            kept = share_room(lengths, self.max_length - template.size)
            sequence = template.fill(*(part[:count] for part, count in zip(parts, kept, strict=True)))
            reads = [Read(0, 0, output, choice, 1.0) for choice, output in enumerate(self.outputs(question))]
            examples.append(Example([sequence], reads, len(reads), Cut.NOTHING if kept == lengths else Cut.PASSAGE))
        return examples

    def outputs(self, question: Question) -> list[int]:
        """Which of the head's outputs scores each choice."""
        if not self.classes:
            return list(range(len(question.choices)))
        try:
            return [self._outputs[c if c in self._outputs else c.casefold()] for c in question.choices]
        except KeyError:
            raise DataError(
                f"Question {question.id}: this model is a classifier, so the choices must be {list(self.classes)}."
            ) from None
