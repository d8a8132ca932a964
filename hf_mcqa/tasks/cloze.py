"""`cloze`: the pretrained masked-LM head answers. Row by row, it fills a blank in place, or is asked in a tree."""

import logging
from collections.abc import Collection, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Self

import numpy as np
from transformers import PreTrainedConfig

from hf_mcqa.batching.examples import Cut, Example, Tokens
from hf_mcqa.batching.gaps import Blank, Gap, Isolated, fill_in, tokenize_blanks, tokenize_gaps
from hf_mcqa.batching.tokens import NO_SPECIAL_TOKENS, Ids, Template, TextTokenizer, last, share_room
from hf_mcqa.batching.truncation import evidence_texts
from hf_mcqa.data import Question
from hf_mcqa.data.blanks import fillings, has_blank, has_short_fillings, locate_blank, split_at_blanks
from hf_mcqa.data.kinds import question_kind
from hf_mcqa.errors import DataError
from hf_mcqa.modeling.architectures import find_architecture
from hf_mcqa.modeling.decoders import is_decoder
from hf_mcqa.modeling.task import Rescore, Scored, has_choice_head, require_tokens, sample_of
from hf_mcqa.tasks.mask_tree import Asked, mask_tree
from hf_mcqa.tasks.masked_lm import Frame, MaskedLmTask, left_to_right, neighbours, one_pass, probe, reference
from hf_mcqa.tasks.options import CLOZE_RULES, check_rule
from hf_mcqa.tasks.prompts import ask, prompt_for

logger = logging.getLogger(__name__)

# The second look is for candidates within so many nats of the best, and reads so many tokens on each side.
_CLOSE, _NEARBY = 4.0, 24


@dataclass(frozen=True)
class ClozeTask(MaskedLmTask):
    name = "cloze"
    reads_evidence = True

    scoring: str = "auto"
    #: None is the default for each question's language.
    prompt: str | None = None
    #: Whether the architecture can read no trees, so that each branch is a sequence of its own.
    unfolds_trees: bool = False

    def __post_init__(self) -> None:
        check_rule(self.scoring, CLOZE_RULES, self.name)

    @classmethod
    def suits(cls, config: PreTrainedConfig, flags: Set[str]) -> bool:
        return super().suits(config, flags) and not (has_choice_head(config) or is_decoder(config))

    def fit(self, config: PreTrainedConfig, questions: Sequence[Question], trains: bool) -> Self:
        architecture = find_architecture(config)
        return replace(self, unfolds_trees=not (architecture and architecture.mlm_transform))

    def saved_settings(self) -> dict[str, Any]:
        return {name: value for name, value in super().saved_settings().items() if name != "unfolds_trees"}

    def describe(self, questions: Sequence[Question]) -> str:
        ways = {
            "in the blank" if self._uses_blanks(q) else f"in {prompt_for(q, self.prompt)!r}"
            for q in sample_of(questions)
        }
        if not ways:
            return super().describe(questions)
        return f"cloze layout (its masked-LM head answers {' or '.join(sorted(ways))})"

    def check(self, questions: Sequence[Question], tokenize: TextTokenizer) -> None:
        if self.prompt and questions and all(map(self._uses_blanks, questions)):
            logger.warning("The prompt is not used: each of these questions has a blank of its own.")
        super().check(questions, tokenize)

    def encode(self, questions: Sequence[Question], tokenize: TextTokenizer) -> list[Example]:
        is_filled = list(map(self._is_filled_in, questions))
        filled = self._fill_in([q for q, flag in zip(questions, is_filled, strict=True) if flag], tokenize)
        trees = self._trees([q for q, flag in zip(questions, is_filled, strict=True) if not flag], tokenize)
        return [next(filled if flag else trees) for flag in is_filled]

    def _uses_blanks(self, question: Question) -> bool:
        return has_blank(question) or self._is_filled_in(question)

    def _is_filled_in(self, question: Question) -> bool:
        """Whether the question is scored in place, by the --scoring rule."""
        words = fillings(question)
        if not words or any(question.evidence):
            return False
        return self.scoring != "auto" or has_short_fillings(question, words)

    def _fill_in(self, questions: list[Question], tokenize: TextTokenizer) -> Iterator[Example]:
        rule = {"one_pass": one_pass, "reference": reference}.get(self.scoring, left_to_right)
        turns = list(map(_blanks_in_turn, questions))
        found = iter(tokenize_blanks(tokenize, [blank for blanks in turns for blank, _ in blanks]))
        for question, blanks in zip(questions, turns, strict=True):
            parts = []
            for (_, scored), (left, candidates, right) in zip(blanks, islice(found, len(blanks)), strict=True):
                text, cut = self._text(question, left, candidates, right, tokenize)
                frame = Frame(text, _only(scored, candidates), cut)
                parts.append(probe(frame, rule, tokenize, normalised=rule is not reference))
            if len(parts) == 1:
                yield replace(parts[0], candidates=candidates)
            else:
                yield Example.joined(parts, len(question.choices))

    def _text(
        self, question: Question, left: Ids, candidates: list[Ids], right: Ids, tokenize: TextTokenizer
    ) -> tuple[Tokens, Cut]:
        """As much of the text around a blank as leaves room for each of its candidates."""
        template = NO_SPECIAL_TOKENS if self.scoring == "reference" else tokenize.single
        require_tokens(question, candidates)
        room = self.max_seq_length - template.size - max(map(len, candidates))
        if room < 2:
            raise DataError(f"Question {question.id}: a choice is too long for --max_seq_length.")
        keep_left, keep_right = share_room([len(left), len(right)], room)
        text = _with_mask(template, last(left, keep_left), tokenize.mask_id, right[:keep_right])
        return text, Cut.PASSAGE if len(left) + len(right) > room else Cut.NOTHING

    def _trees(self, questions: list[Question], tokenize: TextTokenizer) -> Iterator[Example]:
        """The masks stand in a question's blank if it has one, and else in the prompt."""
        askings = {index: ask(q, self.prompt) for index, q in enumerate(questions) if not has_blank(q)}
        in_prompts = iter(tokenize_gaps(tokenize, [Gap(a.left, a.choices, a.right) for a in askings.values()]))
        in_blanks = _tokenize_stems([q for q in questions if has_blank(q)], tokenize)
        texts = []
        for index, question in enumerate(questions):
            opening, passage = askings[index][:2] if index in askings else ("", question.context)
            texts.append([opening, passage, *evidence_texts(question)])
        ids = tokenize(text for own in texts for text in own)
        for index, question in enumerate(questions):
            opening_ids, passage_ids, *evidence = (ids[text] for text in texts[index])
            left, choices, right = next(in_prompts if index in askings else in_blanks)
            require_tokens(question, choices)
            asked = Asked(opening_ids, passage_ids, left, choices, evidence, right)
            yield mask_tree(asked, tokenize, self.max_seq_length, self.unfolds_trees)

    def answer(self, examples: list[Example], tokenize: TextTokenizer, rescore: Rescore) -> list[Scored]:
        """By in_context, the probability of a blank's close candidates is shared anew among them."""
        scores = rescore(examples)
        if self.scoring not in ("auto", "in_context"):
            return list(map(Scored, scores))
        looks = []
        for example, row in zip(examples, scores, strict=True):
            close = [c for c in range(len(example.candidates)) if row[c] > row.max() - _CLOSE]
            close = [c for c in close if c not in example.unspelled]
            if len(close) > 1 and (look := _second_look(example, close, tokenize)).reads:
                looks.append((row, close, look))
        for (row, close, _), added in zip(looks, rescore([look for _, _, look in looks]), strict=True):
            revised = row[close] + added[close]
            row[close] = revised - np.logaddexp.reduce(revised) + np.logaddexp.reduce(row[close])
        return list(map(Scored, scores))

    def groups(self, question: Question, tokenize: TextTokenizer) -> dict[str, str]:
        if not has_blank(question):
            return {}
        ((_, candidates, _),) = tokenize_blanks(tokenize, [_own_blank(question)])
        is_single = all(len(ids) == 1 for ids in candidates)
        return {"Kind": question_kind(question.choices), "Choices": "one token" if is_single else "several tokens"}


def _own_blank(question: Question) -> Blank:
    """A question's one blank, without its passage."""
    before, after = locate_blank(question)
    return Blank(before, [word for (word,) in fillings(question)], after)


def _tokenize_stems(questions: list[Question], tokenize: TextTokenizer) -> Iterator[Isolated]:
    """The tokens of each stem with one blank. After a passage it is spaced as after another blank, less that mask."""
    blanks = [_own_blank(question) for question in questions]
    for question, blank in zip(questions, blanks, strict=True):
        if question.context:
            blank.before.insert(0, "")
    for question, (left, choices, right) in zip(questions, tokenize_blanks(tokenize, blanks), strict=True):
        yield left[1:] if question.context else left, choices, right


def _blanks_in_turn(question: Question) -> list[tuple[Blank, Collection[int]]]:
    """Each blank to score, and for which choices: after the first, a choice has its own words in the earlier ones."""
    passage, everyone = f"{question.context} " if question.context else "", range(len(question.choices))
    if has_blank(question):
        (first, *others), candidates, after = _own_blank(question)
        return [(Blank([passage + first, *others], candidates, after), everyone)]
    pieces, words = split_at_blanks(question.stem), fillings(question)
    turns: list[tuple[Blank, Collection[int]]] = []
    for turn, candidates in enumerate(zip(*words, strict=True)):
        for scored in [[choice] for choice in everyone] if turn else [list(everyone)]:
            before = passage + fill_in(pieces[: turn + 1], words[scored[0]][:turn])
            turns.append((Blank([before], candidates, pieces[turn + 1 :]), scored))
    return turns


def _only(scored: Collection[int], candidates: Sequence[Ids]) -> list[list[Ids]]:
    """A frame's candidates, where only some choices are to be scored."""
    return [[ids] if choice in scored else [] for choice, ids in enumerate(candidates)]


def _with_mask(template: Template, left: Ids, mask: int, right: Ids) -> Tokens:
    return template.fill((*left, mask, *right))._replace(anchor=len(template.specials[0]) + len(left))


def _second_look(example: Example, contenders: Collection[int], tokenize: TextTokenizer) -> Example:
    """How well each contender, filled in, predicts the tokens beside it. Only the nearby text is read."""
    assert example.text
    ids, blank = example.text.ids, example.text.anchor
    specials_before, specials_after = map(len, tokenize.single.specials)
    left, right = ids[specials_before:blank], ids[blank + 1 : len(ids) - specials_after]
    text = _with_mask(tokenize.single, last(left, _NEARBY), tokenize.mask_id, right[:_NEARBY])
    return probe(Frame(text, _only(contenders, example.candidates), example.cut), neighbours, tokenize)
