"""Ways to find the key without knowing the subject, which only a whole file shows."""

import math
from collections.abc import Sequence

from hf_mcqa.data import Question
from hf_mcqa.data.marks import shift_mark

# A strategy must beat guessing by so many standard deviations, and so many times over.
_DEVIATIONS, _GAIN = 3.0, 1.3
#: A choice stands out if it is so many times as long as any other.
_FAR_LONGER = 1.5
_MOST_POSITIONS = 10


def find_giveaways(questions: Sequence[Question]) -> list[str]:
    """A sentence for each way of guessing that does far better than chance on these labelled questions."""
    strategies: dict[str, Sequence[int | None]] = {"the longest choice": list(map(_longest, questions))}
    strategies["the shortest choice"] = [_longest(question, sign=-1) for question in questions]
    for position in range(_MOST_POSITIONS):
        guesses = [position if position < len(question.choices) else None for question in questions]
        strategies[f"choice {shift_mark('A', position)}"] = guesses
    found = (_giveaway(name, questions, guesses) for name, guesses in strategies.items())
    return list(filter(None, found))


def length_gives_keys_away(questions: Sequence[Question]) -> bool:
    return bool(_giveaway("", questions, list(map(_longest, questions))))


def has_far_longer_key(question: Question) -> bool:
    others = [len(choice) for index, choice in enumerate(question.choices) if index != question.label]
    return len(question.answer or "") >= _FAR_LONGER * max(others)


def _longest(question: Question, sign: int = 1) -> int | None:
    """The one choice that is longer than all others, if there is one."""
    lengths = [sign * len(choice) for choice in question.choices]
    return lengths.index(max(lengths)) if lengths.count(max(lengths)) == 1 else None


def _giveaway(name: str, questions: Sequence[Question], guesses: Sequence[int | None]) -> str | None:
    tried = [(question, guess) for question, guess in zip(questions, guesses, strict=True) if guess is not None]
    hits = sum(question.label == guess for question, guess in tried)
    chances = [1 / len(question.choices) for question, _ in tried]
    expected, spread = sum(chances), math.sqrt(sum(chance * (1 - chance) for chance in chances))
    if hits <= max(expected + _DEVIATIONS * spread, _GAIN * expected):
        return None
    return (
        f"The key is {name} in {hits / len(tried):.0%} of the {len(tried):,} questions that have one, where chance "
        f"would give {expected / len(tried):.0%}."
    )
