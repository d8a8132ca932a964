"""A task from the data alone: general patterns, with the labels' own names as their words."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from hf_mcqa.batching.tokens import TextTokenizer
from hf_mcqa.data.classification import RecordForm
from hf_mcqa.tasks.pattern_text import Verbalizer

_ENGLISH = ["[ Category: {mask} ] TEXT", "TEXT Topic: {mask}.", 'A {mask} message: "TEXT"']
_JAPANESE = ["【{mask}】TEXT", "TEXT これは{mask}についてです。", "{mask}の話：「TEXT」"]
_LINKING_WORDS = {"a", "an", "and", "for", "in", "of", "on", "or", "the", "to", "with"}
_BETWEEN_WORDS = re.compile(r"[_\s]+|(?<=[a-z]{2})(?=[A-Z][a-z])")


def spaced(label: str) -> str:
    """
    >>> spaced("technical_issue"), spaced("AccountAccess")
    ('technical issue', 'Account Access')
    """
    return _BETWEEN_WORDS.sub(" ", label).strip() or label


def guess_settings(form: RecordForm, is_japanese: bool, tokenize: TextTokenizer) -> dict[str, Any]:
    """What a task file for records of this form would say."""
    text = " ".join(f"{{{name}}}" for name in form.fields)
    settings = {
        "label": form.label_columns[0],
        "id_column": form.id_column,
        "fields": {name: columns for name, columns in form.fields.items() if columns != [name]},
        "optional": form.optional,
        "patterns": [pattern.replace("TEXT", text) for pattern in (_JAPANESE if is_japanese else _ENGLISH)],
        "verbalizers": [_verbalizer(form.labels, tokenize)],
    }
    return {key: value for key, value in settings.items() if value}


def _verbalizer(labels: Sequence[str], tokenize: TextTokenizer) -> Verbalizer:
    """For each label, those of its words that no other has and that are one token, so that one mask reads them all.
    A label with none keeps its whole name."""
    words = {label: dict.fromkeys(re.findall(r"\w+", spaced(label).lower())) for label in labels}
    owners = Counter(word for own in words.values() for word in own)
    verbalizer = {}
    for label, own in words.items():
        telling = [word for word in own if owners[word] == 1 and word not in _LINKING_WORDS]
        ids = tokenize(f" {spelling}" for word in telling for spelling in (word, word.capitalize()))
        by_token = {own: text.strip() for text, own in ids.items() if len(own) == 1 and own[0] != tokenize.unknown_id}
        verbalizer[label] = list(by_token.values()) or [spaced(label)]
    return verbalizer
