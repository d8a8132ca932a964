"""What a question tests, guessed from its choices' spelling. The kinds are for English; other languages get "other"."""

import re
from collections.abc import Sequence
from itertools import combinations
from os.path import commonprefix

_AUXILIARIES = set(
    "am is are was were be been being has have had having do does did will would shall should to".split()
)
_FUNCTION_WORDS = set(
    """a an the this that these those some any each every all both either neither none no another other others much many
    more most few less i me my mine myself you your yours yourself yourselves he him his himself she her hers herself it
    its itself we us our ours ourselves they them their theirs themselves who whom whose which what when where why how
    whoever whatever whichever whenever wherever and or but nor so yet if unless although though because since while
    whereas whether as than until once however therefore in on at by for from of to with without about above across
    after against along among around before behind below beside besides between beyond despite during except into near
    off onto out over past per through throughout toward towards under up upon within due such even not only
    according ahead aside apart aboard inside outside unlike regarding concerning including following given provided
    owing thanks next prior instead rather plus now then there here also too very still already ever never soon far just
    else enough little several one ones anyone anything someone something everyone everything nobody nothing anybody
    somebody everybody thus hence moreover furthermore besides meanwhile otherwise nevertheless likewise""".split()
)
_GRAMMAR_WORDS = _FUNCTION_WORDS | _AUXILIARIES
_PARTICLE = re.compile("[はがをにへとでのもやか]{1,2}|から|まで|より")
_VERB_ENDING = re.compile(r"(?:e|y|s|es|ies|d|ed|ied|n|en|ing|(.)(?:ed|ing))?")
# Look-alikes such as receipt and recipe share less than this of the shortest word.
_SHORTEST_STEM, _STEM_SHARE = 3, 0.55


def are_grammar_words(choices: Sequence[str]) -> bool:
    """Whether none names a thing: each is an English function word or auxiliary, or a Japanese particle.

    >>> are_grammar_words(["は", "が"]), are_grammar_words(["Will", "Bo"])
    (True, False)
    """
    return all(word in _GRAMMAR_WORDS or _PARTICLE.fullmatch(word) for word in map(str.lower, choices))


def question_kind(choices: Sequence[str]) -> str:
    phrases = [choice.lower().split() for choice in choices]
    if not all(choice.isascii() and re.search("[A-Za-z]", choice) for choice in choices):
        return "other"
    if all(word in _AUXILIARIES for phrase in phrases for word in phrase):
        return "tense"
    heads = [phrase[-1] for phrase in phrases]
    has_auxiliary = any(word in _AUXILIARIES - {"to"} for phrase in phrases for word in phrase[:-1])
    if family := _one_family(heads):
        stem = commonprefix(family)
        is_verb = has_auxiliary or all(_VERB_ENDING.fullmatch(head[len(stem) :]) for head in family)
        kind = "tense" if is_verb else "word form"
        return "function word" if all(head in _FUNCTION_WORDS for head in heads) else kind
    if has_auxiliary and commonprefix(heads):
        return "tense"
    # A preposition of several words starts with one, and a phrasal verb does not.
    is_functional = 2 * sum(phrase[0] in _FUNCTION_WORDS for phrase in phrases) > len(phrases)
    return "function word" if is_functional else "vocabulary"


def _one_family(words: list[str]) -> Sequence[str]:
    """All the words if they share a stem, or all but an irregular one; else none."""
    for family in [words, *(combinations(words, len(words) - 1) if len(words) > 3 else ())]:
        if len(commonprefix(list(family))) >= max(_SHORTEST_STEM, _STEM_SHARE * min(map(len, family))):
            return family
    return ()
