"""`hf-mcqa audit`: unlike models answer a bank of questions, and what they and its keys show is ranked."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hf_mcqa.audit.findings import REASONS, Finding, Scores, find_faults
from hf_mcqa.audit.giveaways import find_giveaways
from hf_mcqa.data import Question, QuestionSet, Source
from hf_mcqa.data.writing import TABLE_SUFFIXES, write_json_lines
from hf_mcqa.errors import DataError
from hf_mcqa.inference.commands import Model, Models, answers_of, form_of, inputs_of, read_for, report_trained_on
from hf_mcqa.inference.options import PredictOptions
from hf_mcqa.inference.output import check_predictions_file
from hf_mcqa.inference.sheets import Notation, Sheet, sheet_for
from hf_mcqa.tasks.defaults import unlike_models

logger = logging.getLogger(__name__)

_COLUMNS = ("suspicion rank", "key probability", "runner-up", "worth checking because")
#: Where no model agrees with this share of the keys, the fault may be theirs as well as the bank's.
_TRUSTWORTHY = 0.8


class Audit(NamedTuple):
    #: One for each row, the most suspect first.
    findings: list[Finding]
    #: A sentence for each way to guess the keys without knowing the subject.
    giveaways: list[str]


def run_audit(
    source: Source,
    models: Models = None,
    options: PredictOptions | None = None,
    output_file: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
) -> Audit:
    """The findings are also written to `output_file`, in the form that its name asks for."""
    options = replace(options or PredictOptions(), skip_invalid_rows=True)
    path = check_predictions_file(output_file, "full", overwrite, inputs_of(models, source, options))
    models, questions = read_for(models, source, options, "wanted")
    account = questions.account
    if not questions.labelled:
        cause = account.doubt or "If it has keys, see --answer_column and --answers_file"
        raise DataError(f"There is no key to check. {cause}.")
    findings = find_faults(questions, opinions_on(questions, models or [*unlike_models(questions)], options))
    for fault in account.bad_keys:
        findings[fault.position] = replace(findings[fault.position], error=fault.cause)
    unusable = [Finding(fault.id, ["unusable"], error=fault.cause) for fault in account.left_out]
    audit = Audit(
        sorted(findings + unusable, key=attrgetter("order")),
        find_giveaways([question for question in questions if question.label is not None]),
    )
    _summarise(audit)
    if path and path.suffix.lower() in TABLE_SUFFIXES:
        _write_sheet(path, questions, sheet_for(questions, source, options, form_of(models, options)), findings)
    elif path:
        write_json_lines(path, (finding.to_dict() for finding in audit.findings))
        logger.info("Wrote the findings to %s, the most suspect first.", path)
    return audit


def opinions_on(questions: QuestionSet, models: Sequence[Model], options: PredictOptions) -> list[Scores]:
    """Each model's scores. One is in memory at a time."""
    opinions, agreements = [], []
    for number, model in enumerate(models, 1):
        report_trained_on(model, questions)
        opinions.append([answer.scores for answer in answers_of([model], questions, options, None)])
        hits = [np.argmax(row) == key for row, key in zip(opinions[-1], questions.labels, strict=True) if key >= 0]
        agreements.append(np.mean(hits))
        name = model if isinstance(model, str) else f"Model {number}"
        logger.info("%s agrees with %.1f%% of the keys.", name, 100 * agreements[-1])
    if max(agreements) < _TRUSTWORTHY:
        logger.warning(
            "The models agree with few keys: either many keys are wrong, or most objections are the models' own "
            "mistakes. Read the first findings to tell, and name stronger models with --model_name_or_path if need be."
        )
    return list(opinions)


def _summarise(audit: Audit) -> None:
    counts = Counter(reason for finding in audit.findings for reason in finding.reasons)
    flagged = sum(bool(finding.reasons) for finding in audit.findings)
    lines = [f"  {counts[reason]:,}: {words}" for reason, words in REASONS.items() if counts[reason]]
    logger.info("\n".join([f"{flagged:,} of {len(audit.findings):,} questions are worth checking.", *lines]))
    for giveaway in audit.giveaways:
        logger.warning("%s", giveaway)


def _write_sheet(path: Path, questions: QuestionSet, sheet: Sheet, findings: list[Finding]) -> None:
    """The rows stay in their order; sorting by the rank brings the suspect ones up."""
    notation = Notation(questions, sheet)
    order = sorted(range(len(findings)), key=lambda index: findings[index].order)
    ranks = {index: rank for rank, index in enumerate(order, 1)}

    def cells(index: int, question: Question, finding: Finding) -> list[Any]:
        return [
            ranks[index],
            None if finding.key_probability is None else round(finding.key_probability, 4),
            None if finding.runner_up is None else notation.of(question, finding.runner_up),
            finding.error or "; ".join(REASONS[reason] for reason in finding.reasons),
        ]

    sheet.write(path, _COLUMNS, map(cells, range(len(findings)), questions, findings), cause_under=_COLUMNS[-1])
