"""The texts that a decoder LM reads, and those that it is asked to go on with."""

import re
from collections.abc import Sequence
from string import ascii_uppercase
from typing import NamedTuple

from hf_mcqa.batching.gaps import attach, fill_in
from hf_mcqa.data import Question
from hf_mcqa.data.blanks import fillings, has_blank, locate_blank, split_at_blanks
from hf_mcqa.data.kinds import are_grammar_words
from hf_mcqa.errors import DataError
from hf_mcqa.tasks.prompts import parse_prompt

_INSTRUCTION = re.compile(r"(?:[^{}]|\{\{|\}\})*\n\n")
# "All of the above", "Both A and C": such a choice means something else in another order.
_NAMES_OTHER_CHOICES = re.compile(r"(?i:of the above|上記|以上の)|\b[A-E][).]? (?:and|or|&) \(?[A-E]\b")
_OTHER_BLANK = "..."
# Each choice needs its own pass over what follows the blank, so only this many characters of it are read.
_NEARBY_TEXT = re.compile(r".{0,300}$|.{1,300}(?=\s)|.{300}", re.DOTALL)


class Turn(NamedTuple):
    """A text, and how it goes on for each of some choices."""

    asked: str
    replies: dict[int, str]


def split_instruction(prompt: str) -> tuple[str, str]:
    """What stands before the prompt's first field, up to a blank line; and the rest, with a place for the passage.

    >>> split_instruction("Be brief.\\n\\n{question} {answer}")
    ('Be brief.\\n\\n', '{context}\\n{question} {answer}')
    """
    prompt = prompt.replace("\\n", "\n")
    instruction = match[0] if (match := _INSTRUCTION.match(prompt)) else ""
    rest = prompt.removeprefix(instruction)
    return instruction.format(), rest if "{context}" in rest else "{context}\n" + rest


def in_prompt(question: Question, prompt: str) -> list[Turn]:
    return [_turn(question, _stem(question), dict(enumerate(question.choices)), prompt)]


def by_letter(question: Question, prompt: str, rotated: bool) -> list[Turn]:
    """The choices are listed, and the reply is a letter. If `rotated`, each choice stands in each place once, starting
    from their sorted order, so that the file's order cannot matter."""
    choices, order = question.choices, list(range(len(question.choices)))
    if len(choices) > len(ascii_uppercase):
        raise DataError(f"Question {question.id} has more choices than there are letters. Choose another --scoring.")
    orders = [order]
    if rotated and not any(map(_NAMES_OTHER_CHOICES.search, choices)):
        order.sort(key=choices.__getitem__)
        orders = [order[shift:] + order[:shift] for shift in range(len(order))]
    turns = []
    for order in orders:
        letters = dict(zip(order, ascii_uppercase, strict=False))
        listing = "".join(f"\n{letter}. {choices[choice]}" for choice, letter in letters.items())
        turns.append(_turn(question, _stem(question) + listing, letters, prompt))
    return turns


def in_blank(question: Question) -> list[Turn]:
    """Each choice is filled in, and scored with the text after it."""
    pieces = split_at_blanks(question.stem)
    if has_blank(question):
        before, after = locate_blank(question)
        pieces = [_OTHER_BLANK.join(before), next(_NEARBY_TEXT.finditer(after[0]))[0]]
    passage = f"{question.context} " if question.context else ""
    words = fillings(question)
    if _refers_back(question, pieces):
        # WinoGrande's rule: how likely a name is says only who was named last, so the rest alone is scored.
        rest = pieces[1].strip()
        reply = f" {rest}" if rest[0].isascii() else attach(words[0][0], pieces[1])
        return [Turn(passage + pieces[0] + word, {choice: reply}) for choice, (word,) in enumerate(words)]
    asked = (passage + pieces[0]).rstrip()
    texts = [fill_in([passage + pieces[0], *pieces[1:]], own).rstrip() for own in words]
    if not asked:
        texts = [text[0].upper() + text[1:] for text in texts]
    return [Turn(asked, {choice: text.removeprefix(asked) for choice, text in enumerate(texts)})]


def solved(turns: Sequence[Turn], choice: int) -> tuple[str, str]:
    """The text and the reply for one choice."""
    return next((turn.asked, turn.replies[choice]) for turn in turns if choice in turn.replies)


def evidence_text(question: Question) -> str:
    """The evidence of all choices together, the best last. Each choice's own would favour it by holding its words."""
    ranked = sorted((rank, text) for sentences in question.evidence for rank, text in enumerate(sentences))
    return "".join(f"{text}\n" for text in reversed(dict.fromkeys(text for _, text in ranked)))


def _turn(question: Question, stem: str, answers: dict[int, str], prompt: str) -> Turn:
    opening, left, right = (stem.join(pieces) for pieces in parse_prompt(prompt))
    asked = opening + question.context + left if question.context else (opening + left).lstrip()
    space = " " * asked.endswith(" ")  # it is part of the token after it
    return Turn(asked.removesuffix(" "), {choice: space + answer + right for choice, answer in answers.items()})


def _stem(question: Question) -> str:
    """The stem, in which only the blank that is asked about looks like one."""
    if question.blank is None:
        return question.stem
    return "___".join(_OTHER_BLANK.join(side) for side in locate_blank(question))


def _refers_back(question: Question, pieces: list[str]) -> bool:
    """Whether the blank stands for one of two things that the sentence names, and the sentence goes on."""
    if len(question.choices) != 2 or len(pieces) != 2 or question.blank is not None or not pieces[1].strip():
        return False
    if are_grammar_words(question.choices):  # these stand in many a sentence, and how likely each is matters
        return False
    stem = question.stem.casefold()
    return all(re.search(rf"(?<![a-z]){re.escape(choice.casefold())}", stem) for choice in question.choices)
