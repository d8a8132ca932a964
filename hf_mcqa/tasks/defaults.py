"""Which model to use when none is named. Reading it does not load torch."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice

from hf_mcqa.data import Question
from hf_mcqa.data.blanks import fillings, has_short_fillings
from hf_mcqa.tasks.options import CAUSAL_RULES, CLOZE_RULES, TaskOptions
from hf_mcqa.tasks.prompts import KANA, whole_text

#: By (whether the text is Japanese, whether a decoder is wanted). docs/decoders.md says why these.
MODELS = {
    (False, False): "FacebookAI/roberta-base",
    (True, False): "tohoku-nlp/bert-base-japanese-v3",
    (False, True): "HuggingFaceTB/SmolLM2-360M",
    (True, True): "llm-jp/llm-jp-3-980m",
}
#: For PET's centroids, by whether the text is Japanese.
SENTENCE_MODELS = {
    False: "sentence-transformers/all-MiniLM-L6-v2",
    True: "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
}
_KANJI = re.compile("[\u4e00-\u9fff]")
# A kind of question that is rarer than this is not worth a second model.
_RARE = 0.1


def model_to_train(questions: Iterable[Question], options: TaskOptions) -> str:
    """A masked LM, unless the flags are a decoder's."""
    texts = [question.context + question.stem for question in islice(questions, 100)]
    return MODELS[are_japanese(texts), bool(_asks_for_decoder(options))]


def masked_lm_for(texts: Sequence[str]) -> str:
    return MODELS[are_japanese(texts), False]


def unlike_models(questions: Sequence[Question]) -> list[str]:
    """A masked LM and a decoder, which seldom make the same mistake."""
    is_japanese = are_japanese(list(map(whole_text, islice(questions, 100))))
    return [MODELS[is_japanese, decodes] for decodes in (False, True)]


def models_to_answer(questions: Sequence[Question], options: TaskOptions) -> dict[str, list[int]]:
    """Each model with the indices of its questions: a masked LM for short words in a blank, a decoder for the rest."""
    has_kana = any(KANA.search(whole_text(question)) for question in questions)
    asked = _asks_for_decoder(options)
    kinds = []
    for question in questions:
        text = whole_text(question)
        is_japanese = has_kana and bool(KANA.search(text) or _KANJI.search(text))
        is_cloze = has_short_fillings(question, fillings(question))
        kinds.append((is_japanese, not is_cloze if asked is None else asked))
    counts = Counter(kinds)
    shares = defaultdict(list)
    for index, (is_japanese, decodes) in enumerate(kinds):
        own, other = counts[is_japanese, decodes], counts[is_japanese, not decodes]
        is_rare = own < _RARE * (own + other)
        shares[MODELS[is_japanese, not decodes if is_rare else decodes]].append(index)
    return dict(shares)


def _asks_for_decoder(options: TaskOptions) -> bool | None:
    """Whether the flags are for a decoder, or for an encoder; None if they suit both."""
    if options.layout:
        return options.layout == "causal"
    if options.chat_template or options.num_shots or options.shots_file or options.scoring in CAUSAL_RULES[1:]:
        return True
    return False if options.scoring in CLOZE_RULES[1:] else None


def are_japanese(texts: Sequence[str]) -> bool:
    return sum(bool(KANA.search(text)) for text in texts) > len(texts) / 2
