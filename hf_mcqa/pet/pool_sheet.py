"""The pool's answers as a table, in the user's own rows and columns."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hf_mcqa.data import Question, ReadOptions
from hf_mcqa.data.classification import RecordForm
from hf_mcqa.data.loading import read_quietly
from hf_mcqa.data.names import usually
from hf_mcqa.data.writing import write_table
from hf_mcqa.inference.sheets import sheet_for, with_added_names
from hf_mcqa.runs.answers import Answer, question_key


def write_pool_sheet(
    path: Path,
    files: Sequence[str],
    options: ReadOptions,
    form: RecordForm | None,
    pool: Sequence[Question],
    logits: np.ndarray,
) -> None:
    """Write the rows of `files` that are in the `pool`. Those with no id get the number that `predict` gives them."""
    answers = {answer.key: answer for answer in map(Answer.from_scores, pool, logits)}
    rows: list[tuple[dict[str, Any], Answer]] = []
    for file in files:
        questions = read_quietly(file, options.for_other_files(), "ignored", form)
        sheet = sheet_for(questions, file, options, form)
        has_ids = usually("record id", tuple(sheet.names)) or (form and form.id_column) or options.id_column
        for question, index in zip(questions, sheet.question_rows, strict=True):
            if answer := answers.get(question_key(question)):
                rows.append(({} if has_ids else {"id": question.id}, answer))
                rows[-1][0].update(sheet.rows[index])
    names = list(dict.fromkeys(name for cells, _ in rows for name in cells))
    body = ([*map(cells.get, names), answer.choice, round(max(answer.probabilities), 4)] for cells, answer in rows)
    write_table(path, [with_added_names(names, ["predicted", "probability"]), *body])
