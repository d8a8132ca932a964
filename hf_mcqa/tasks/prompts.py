"""--prompt: the words around a question that has no blank of its own. Reading it does not load torch."""

import re
from functools import cache
from string import Formatter
from typing import NamedTuple

from hf_mcqa.data import Question
from hf_mcqa.errors import SettingsError

# A model that saved no prompt was trained with these, so they must not change.
ENGLISH_PROMPT = "Q: {question} A: {answer}."
JAPANESE_PROMPT = "{question}答えは「{answer}」です。"
CAUSAL_PROMPT = "Question: {question}\nAnswer: {answer}"
KANA = re.compile("[ぁ-んァ-ン]")
_CONTEXT, _QUESTION, _ANSWER = "context", "question", "answer"


class Asking(NamedTuple):
    """A question in its prompt. The texts read: opening, passage, left, a choice, right."""

    opening: str
    passage: str
    left: str
    choices: list[str]
    right: str


def whole_text(question: Question) -> str:
    """All that tells a question's language."""
    return "".join([question.context, question.stem, *question.choices])


def prompt_for(question: Question, prompt: str | None) -> str:
    """`prompt`, or else the default for the question's language."""
    if prompt:
        return prompt
    is_japanese = KANA.search(whole_text(question))
    return JAPANESE_PROMPT if is_japanese else ENGLISH_PROMPT


def ask(question: Question, prompt: str | None) -> Asking:
    """
    >>> ask(Question("Who won?", ["Ann.", "Bo."], context="Ann ran."), None)
    Asking(opening='', passage='Ann ran.', left=' Q: Who won? A: ', choices=['Ann', 'Bo'], right='.')
    """
    stem, passage = question.stem.strip(), question.context.strip()
    opening, left, right = (stem.join(pieces) for pieces in parse_prompt(prompt_for(question, prompt)))
    choices = [choice.strip() for choice in question.choices]
    if right and all(choice[:-1] and choice[-1] in ".。" for choice in choices):  # the prompt ends the sentence
        choices = [choice[:-1] for choice in choices]
    if not passage:
        return Asking("", "", (opening + left).lstrip(), choices, right)
    # A space is part of the token after it.
    return Asking(opening.rstrip(" "), " " * opening.endswith(" ") + passage, left, choices, right)


@cache
def parse_prompt(prompt: str) -> list[list[str]]:
    """The prompt's three parts: up to {context}, up to {answer}, and the rest. Each is split where {question} stands.

    >>> parse_prompt("Q: {question} A: {answer}.")
    [[''], [' Q: ', ' A: '], ['.']]
    """
    try:
        fields = list(Formatter().parse(prompt.replace("\\n", "\n")))  # a shell leaves \n as it is typed
    except ValueError as error:
        raise SettingsError(f"--prompt {prompt!r}: {error}. Write a brace of your own twice.") from None
    names = [name for _, name, _, _ in fields if name is not None]
    has_formats = any(spec or conversion for _, _, spec, conversion in fields)
    if has_formats or not set(names) <= {_CONTEXT, _QUESTION, _ANSWER}:
        raise SettingsError(f"--prompt {prompt!r}: its only fields are {{context}}, {{question}} and {{answer}}.")
    if _QUESTION not in names or names.count(_ANSWER) != 1:
        raise SettingsError(f"--prompt needs {{question}} and one {{answer}}, as in {ENGLISH_PROMPT!r}.")
    if names.count(_CONTEXT) > 1 or _CONTEXT in names[names.index(_ANSWER) :]:
        raise SettingsError("--prompt may hold {context} once, before {answer}.")

    parts = [[""]] if _CONTEXT in names else [[""], [" "]]
    for literal, name, _, _ in fields:
        parts[-1][-1] += literal
        if name == _QUESTION:
            parts[-1].append("")
        elif name:
            parts.append([""])
    return parts
