"""`causal`: a decoder LM scores a choice by the log-likelihood of its tokens after the prompt."""

import logging
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedConfig

from hf_mcqa.batching.batches import Batch
from hf_mcqa.batching.examples import Cut, Example, Read, Tokens
from hf_mcqa.batching.gaps import Gap, Isolated, tokenize_gaps
from hf_mcqa.batching.tokens import Ids, TextTokenizer, last
from hf_mcqa.data import Question
from hf_mcqa.data.blanks import fillings
from hf_mcqa.errors import ModelError
from hf_mcqa.modeling.decoders import is_decoder
from hf_mcqa.modeling.heads import causal_lm_scores
from hf_mcqa.modeling.model import ChoiceModel
from hf_mcqa.modeling.task import CAUSAL_LM, Rescore, Scored, Task, View, require_tokens, sample_of
from hf_mcqa.tasks.chat import as_chat, as_plain_text
from hf_mcqa.tasks.continuations import Turn, by_letter, evidence_text, in_blank, in_prompt, solved, split_instruction
from hf_mcqa.tasks.options import CAUSAL_RULES, TaskOptions, check_rule
from hf_mcqa.tasks.prompts import CAUSAL_PROMPT
from hf_mcqa.tasks.shots import find_shots, shots_for

logger = logging.getLogger(__name__)

_LETTER_RULES = ("letter", "letter_as_listed")
# `sum` favours choices that are likely anywhere, and `pmi` those that are odd. Trained models depend on this.
_AUTO_PRIOR_WEIGHT = 0.6


class _Term(NamedTuple):
    """A choice's score is a weighted sum of these: the log-likelihood of a reply after a context."""

    context: Ids
    reply: Ids
    choice: int
    weight: float


@dataclass(frozen=True)
class CausalTask(Task):
    name = "causal"
    reads_evidence = True
    read_from = "where the choice's tokens are predicted"
    hub_tag = "text-generation"

    max_seq_length: int = 4_096
    scoring: str = "auto"
    #: With None, a question with a blank is filled in, and any other is asked in the default prompt.
    prompt: str | None = None
    chat_template: bool = False
    num_shots: int | None = None
    shots_file: str | None = None
    shots: tuple[Question, ...] = field(default=(), repr=False)
    #: Labels teach a model which choices are likely anywhere, better than `auto` guesses it. It is then `sum`.
    is_trained: bool = False

    def __post_init__(self) -> None:
        check_rule(self.scoring, CAUSAL_RULES, self.name)

    @classmethod
    def suits(cls, config: PreTrainedConfig, flags: Set[str]) -> bool:
        return super().suits(config, flags) and is_decoder(config)

    @property
    def stock_class(self) -> str:
        return CAUSAL_LM

    @property
    def solved_questions(self) -> Sequence[Question]:
        return self.shots

    def fit(self, config: PreTrainedConfig, questions: Sequence[Question], trains: bool) -> Self:
        if not is_decoder(config):
            raise ModelError(f"The causal layout is for decoder LMs, and {config.name_or_path} is none.")
        return self

    def for_training(self) -> Self:
        return replace(self, is_trained=True)

    def gather(self, options: TaskOptions, model: str, training: Sequence[Question]) -> Self:
        count, shots = find_shots(self.num_shots, options, self.shots, model, training)
        return replace(self, num_shots=count or None, shots=shots)

    def saved_settings(self) -> dict[str, Any]:
        return {name: value for name, value in super().saved_settings().items() if name not in ("shots", "shots_file")}

    def describe(self, questions: Sequence[Question]) -> str:
        ways = {
            "in the blank" if self._fills_in(q) else f"in {self.prompt or CAUSAL_PROMPT!r}"
            for q in sample_of(questions)
        }
        details = [f"scored by {self.scoring}", " or ".join(sorted(ways))]
        details += [f"after {self.num_shots} shots"] if self.num_shots else []
        details += ["as a chat"] if self.chat_template else []
        return f"causal layout ({', '.join(filter(None, details))})"

    def check(self, questions: Sequence[Question], tokenize: TextTokenizer) -> None:
        try:
            super().check(questions, tokenize)
        except ModelError:  # byte by byte it can score any text, and people do measure how well
            logger.warning("%s hardly knows this text's letters. Expect it to guess.", tokenize.tokenizer.name_or_path)

    def encode(self, questions: Sequence[Question], tokenize: TextTokenizer) -> list[Example]:
        shots = [solved(self._turns(shot, is_shot=True), shot.label or 0) for shot in self.shots]
        turns = [self._turns(question) for question in questions]
        chosen = shots_for(questions, self.shots, self.num_shots or 0)
        gaps = []
        for question, own, indices in zip(questions, turns, chosen, strict=True):
            gaps += [self._gap(question, turn, [shots[index] for index in indices], tokenize) for turn in own]
        found = iter(tokenize_gaps(partial(tokenize, with_specials=self.chat_template), gaps))
        return [
            self._example(question, own, islice(found, len(own)), tokenize)
            for question, own in zip(questions, turns, strict=True)
        ]

    def _fills_in(self, question: Question) -> bool:
        is_plain = not (self.prompt or self.chat_template or self.scoring in _LETTER_RULES)
        return is_plain and bool(fillings(question))

    def _turns(self, question: Question, is_shot: bool = False) -> list[Turn]:
        _, prompt = split_instruction(self.prompt or CAUSAL_PROMPT)
        if self.scoring in _LETTER_RULES:
            return by_letter(question, prompt, rotated=self.scoring == "letter" and not is_shot)
        return in_blank(question) if self._fills_in(question) else in_prompt(question, prompt)

    def _gap(self, question: Question, turn: Turn, shots: list[tuple[str, str]], tokenize: TextTokenizer) -> Gap:
        """All that the model reads before a turn's replies, and those."""
        instruction, _ = split_instruction(self.prompt or CAUSAL_PROMPT)
        asked, replies = evidence_text(question) + turn.asked, list(turn.replies.values())
        if self.chat_template:
            replies = [as_plain_text(tokenize.tokenizer, reply.lstrip()) for reply in replies]
            return Gap(as_chat(tokenize.tokenizer, instruction, shots, asked), replies, "")
        return Gap(instruction + "".join(f"{text}{reply}\n\n" for text, reply in shots) + asked, replies, "")

    def _example(
        self, question: Question, turns: list[Turn], found: Iterable[Isolated], tokenize: TextTokenizer
    ) -> Example:
        """`found` has the tokens of each turn."""
        start = () if self.chat_template else tokenize.single.specials[0]
        characters = self._characters(question, turns)
        turns_each = sum(len(turn.replies) for turn in turns) // len(characters)
        terms, cut = [], Cut.NOTHING
        for turn, (text, replies, _) in zip(turns, found, strict=True):
            require_tokens(question, replies)
            context, replies, own_cut = self._within(question, start, text, replies, tokenize)
            cut = max(cut, own_cut)
            for choice, reply in zip(turn.replies, replies, strict=True):
                divisor = characters[choice] if self.scoring == "per_character" else turns_each
                terms.append(_Term(context, reply, choice, 1 / divisor))
            if weight := self._prior_weight(question):
                alone = tokenize(turn.replies.values())
                for choice, words in turn.replies.items():
                    terms.append(_Term((tokenize.start_id,), alone[words][: self.max_seq_length], choice, -weight))
        sequences, reads = _as_reads(terms)
        unspelled = tuple(sorted({term.choice for term in terms if tokenize.unknown_id in term.reply}))
        return Example(
            sequences, reads, len(characters), cut, unspelled=unspelled, is_causal=True, characters=characters
        )

    def _prior_weight(self, question: Question) -> float:
        """How much of a reply's log-likelihood after no text at all is taken off its score."""
        if self.scoring == "auto" and not (self.is_trained or self._fills_in(question)):
            return _AUTO_PRIOR_WEIGHT
        return float(self.scoring == "pmi")

    def _characters(self, question: Question, turns: list[Turn]) -> list[int]:
        """The length of each choice; or of its reply, where that is a letter or goes on after a blank."""
        if self.scoring in _LETTER_RULES or self._fills_in(question):
            return [len(solved(turns, choice)[1].strip()) for choice in range(len(question.choices))]
        return list(map(len, question.choices))

    def _within(
        self, question: Question, start: Ids, text: Ids, replies: list[Ids], tokenize: TextTokenizer
    ) -> tuple[Ids, list[Ids], Cut]:
        """The context and the replies, shortened to fit. The text gives way from its start, alike for all replies."""
        if not (start or text):
            start = (tokenize.start_id,)
        room = self.max_seq_length + 1 - len(start)  # a reply's last token takes no position
        longest = max(map(len, replies))
        if len(text) + longest <= room:
            return start + text, replies, Cut.NOTHING
        text = last(text, max(room - longest, room // 4))
        if len(text) + longest > room:
            return start + text, [reply[: room - len(text)] for reply in replies], Cut.CHOICE
        needed = 0
        parts = {Cut.STEM: question.stem, Cut.PASSAGE: question.context, Cut.EVIDENCE: evidence_text(question)}
        for cut, words in parts.items():
            needed += len(tokenize([words])[words])
            if needed >= len(text):
                return start + text, replies, cut
        return start + text, replies, Cut.PROMPT

    def may_attend(self, batch: Batch) -> Tensor:
        """A token is seen by those within its reach. Padding sees only itself."""
        columns = torch.arange(batch["reach"].shape[1], device=batch["reach"].device)
        distances = columns[:, None] - columns[None, :]
        return (distances >= 0) & (distances < batch["reach"].clamp(min=1)[:, None, :])

    def score(self, model: ChoiceModel, batch: Batch) -> Tensor:
        return causal_lm_scores(model, batch)

    def answer(self, examples: list[Example], tokenize: TextTokenizer, rescore: Rescore) -> list[Scored]:
        """Whatever the rule, also the choices that lm-evaluation-harness's `acc` and `acc_norm` go by."""
        outcomes = []
        for example, row in zip(examples, rescore(list(map(_with_priors_apart, examples))), strict=True):
            given, priors = row[: example.choices], row[example.choices :]
            sums = given * example.characters if self.scoring == "per_character" else given
            best = {"acc": int(sums.argmax()), "acc_norm": int(np.argmax(sums / example.characters))}
            outcomes.append(Scored(given + priors if len(priors) else given, best))
        return outcomes

    def learning_rate(self, config: PreTrainedConfig) -> float:
        return super().learning_rate(config.get_text_config())

    def view(self, model: ChoiceModel, example: Example, choice: int) -> View:
        tokens, sources = super().view(model, example, choice)
        last_read = [read for read in example.reads if read.choice == choice][len(sources) - 1]
        return View(Tokens((*tokens.ids, last_read.token), (*tokens.types, 0)), sources)


def _as_reads(terms: list[_Term]) -> tuple[list[Tokens], list[Read]]:
    """A sequence for each term. A reply's last token is only read, so all replies of one token have the same one."""
    numbers: dict[Ids, int] = {}
    reads = []
    for context, reply, choice, weight in terms:
        sequence = numbers.setdefault(context + reply[:-1], len(numbers))
        reads += [Read(sequence, position, id, choice, weight) for position, id in enumerate(reply, len(context) - 1)]
    return [Tokens(ids, (0,) * len(ids)) for ids in numbers], reads


def _with_priors_apart(example: Example) -> Example:
    """What is taken off each choice becomes the score of a further one."""
    if all(read.weight > 0 for read in example.reads):
        return example
    reads = [read if read.weight > 0 else read._replace(choice=example.choices + read.choice) for read in example.reads]
    return replace(example, reads=reads, choices=2 * example.choices)
