"""`hf-mcqa explain`."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, islice
from pathlib import Path
from typing import Any, NamedTuple

from hf_mcqa.data import Question, Source
from hf_mcqa.data.writing import check_output, write_text
from hf_mcqa.errors import SettingsError
from hf_mcqa.explain.attention import attention_maps
from hf_mcqa.explain.page import Page, join_words, packed_shades, render
from hf_mcqa.inference.commands import Model, Share, Tokenizer, default_shares, in_input_order, predictor_for, read_for
from hf_mcqa.inference.engine import LESS_MEMORY
from hf_mcqa.inference.options import PredictOptions
from hf_mcqa.inference.predictor import Predictor
from hf_mcqa.modeling.devices import explaining_out_of_memory
from hf_mcqa.runs.answers import Answer

logger = logging.getLogger(__name__)

MAX_PAGE_BYTES = 30_000_000
# Eager attention keeps rows × width² weights for every layer and head.
_WEIGHTS_A_HEAD = 100_000


class _Answered(NamedTuple):
    predictor: Predictor
    questions: Sequence[Question]
    answers: list[Answer]


def run_explain(
    model: "Model | None",
    test: Source,
    output_file: str | os.PathLike[str] | None = None,
    options: PredictOptions | None = None,
    group_by: Sequence[str] = (),
    max_questions: int = 500,
    overwrite: bool = False,
    tokenizer: Tokenizer = None,
) -> Page:
    """Answer every question, and show where the model looked for the first `max_questions`."""
    options = options or PredictOptions()
    if max_questions < 1:
        raise SettingsError("--max_questions must be at least 1.")
    inputs = [test, options.shots_file, options.answers_for(test)]
    path = check_output(output_file, overwrite, (".html", ".htm"), inputs) if output_file else None
    models, questions = read_for(model, test, options, "wanted")
    for column in group_by:
        if not any(column in question.columns for question in questions):
            raise SettingsError(
                f"--group_by {column}: the other columns are {', '.join(questions[0].columns) or 'none'}."
            )
    if len(models) > 1:
        raise SettingsError("A page shows one model's attention. Name only one.")
    shares = [Share(models[0], range(len(questions)), questions)] if models else default_shares(questions, options)
    predictors = [predictor_for(share.model, options, tokenizer) for share in shares]
    answered = []
    for predictor, share in zip(predictors, shares, strict=True):
        answered.append(_Answered(predictor, share.questions, list(predictor.stream(share.questions))))

    cards: list[dict[str, Any]] = []
    size = 0
    for card in islice(in_input_order(shares, [_cards(own, max_questions) for own in answered]), max_questions):
        size += sum(len(view["shades"]) for view in card["views"])
        if cards and size > MAX_PAGE_BYTES:
            break
        cards.append(card)
    note = ""
    if len(cards) < len(questions):
        limit = "--max_questions" if len(cards) == max_questions else f"its size limit of {MAX_PAGE_BYTES // 10**6} MB"
        note = f"The page shows the first {len(cards):,} of {len(questions):,} questions, because of {limit}."
        logger.warning("%s The summary counts them all.", note)
    source = ", or ".join(dict.fromkeys(predictor.model.task.read_from for predictor in predictors))
    summary = _summary(answered, group_by)
    name = " and ".join(Path(predictor.model.name_or_path).name for predictor in predictors)
    page = render({"model": name, "source": source, "note": note, "summary": summary, "cards": cards})
    if path:
        write_text(path, page.html)
        logger.info("Wrote %s. Open it in a browser.", path)
    return page


def _cards(answered: _Answered, most: int) -> Iterator[dict[str, Any]]:
    predictor, questions, answers = answered
    model, collator = predictor.model, predictor.collator
    has_a_view_each = model.task.has_a_view_each
    for chunk in batched(zip(predictor.prepare(questions), answers, strict=True), min(most, 32)):
        wanted = []
        for row, example in enumerate(collator.encode([question for question, _ in chunk])):
            question, answer = chunk[row]
            shown = [answer.prediction, question.label] if has_a_view_each else [answer.prediction]
            wanted += [(row, c, model.task.view(model, example, c)) for c in dict.fromkeys(shown) if c is not None]
        views = defaultdict(list)
        width = max(len(view.tokens.ids) for _, _, view in wanted)
        for group in batched(wanted, max(1, _WEIGHTS_A_HEAD // width**2)):
            with predictor.engine.running(), explaining_out_of_memory(SettingsError, LESS_MEMORY):
                maps = attention_maps(model, [view for _, _, view in group], collator.batcher.pad_id)
            for (row, choice, view), attention in zip(group, maps, strict=True):
                words, specials = join_words(collator.tokenize.tokenizer, view.tokens.ids, view.tokens.branches)
                views[row].append(
                    {
                        "choice": choice if has_a_view_each else None,
                        "words": [word.text for word in words],
                        "shape": list(attention.shape[:3]),
                        "shades": packed_shades(attention.numpy(), words, specials),
                    }
                )
        for row, (question, answer) in enumerate(chunk):
            stem = question.stem if question.blank is None else f"Blank {question.blank + 1} of the passage"
            yield answer.to_dict() | {
                "stem": stem,
                "kind": model.task.groups(question, collator.tokenize).get("Kind", ""),
                "choices": question.choices,
                "label": question.label,
                "views": views[row],
            }


def _summary(answered: Iterable[_Answered], group_by: Sequence[str]) -> dict[str, list[tuple[str, int, int]]]:
    """{grouping: [(group, right, all)]}, over the labelled questions."""
    results: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    rows = ((own, *row) for own, questions, answers in answered for row in zip(questions, answers, strict=True))
    for predictor, question, answer in rows:
        if question.label is None:
            continue
        groups = {"All": "all questions"} | predictor.model.task.groups(question, predictor.collator.tokenize)
        for name, group in [*groups.items(), *((column, str(question.columns.get(column, ""))) for column in group_by)]:
            results[name][group].append(answer.prediction == question.label)
    return {name: [(g, sum(hits), len(hits)) for g, hits in sorted(groups.items())] for name, groups in results.items()}
