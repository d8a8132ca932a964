"""--teacher: what a student is given to learn, and what its run then depends on."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from hf_mcqa import Predictor
from hf_mcqa.training.data import RunData

from equalities import assert_same, saved_weights
from tiny import SAMPLE, write_questions

LABELLED, POOL, HELD = SAMPLE[:8], SAMPLE[4:24], SAMPLE[20:30]


@pytest.fixture
def files(tmp_path):
    parts = {"train_file": LABELLED, "unlabeled_file": POOL, "validation_file": HELD}
    return {flag: write_questions(tmp_path / f"{flag}.jsonl", part) for flag, part in parts.items()}


@pytest.mark.parametrize("temperature", [1.0, 2.0])
def test_the_target_is_the_teachers_mean_beside_the_gold_label(trainer_for, tiny, temperature):
    teachers = [str(tiny("roberta")), str(tiny("gpt2"))]
    trainer = trainer_for("bert", LABELLED, POOL, teacher=teachers, teacher_weight=0.25, temperature=temperature)
    answers = [Predictor.from_pretrained(teacher).predict(SAMPLE[:24]) for teacher in teachers]
    expected = np.mean([[answer.probabilities for answer in own] for own in answers], axis=0) ** (1 / temperature)
    expected /= expected.sum(-1, keepdims=True)
    expected[:8] = 0.25 * expected[:8] + 0.75 * np.eye(4)[[question.label for question in LABELLED]]
    assert np.array([question.soft_label for question in trainer.train_dataset]) == pytest.approx(expected, abs=1e-3)
    assert [question.label for question in trainer.train_dataset[8:]] == [None] * 16


def test_stored_answers_teach_as_their_model_does(train, command, files, tiny):
    for flag in ("train_file", "unlabeled_file"):
        flags = ["--test_file", files[flag], "--with_scores", "--output_file", f"{flag}_answers.jsonl"]
        assert command("predict", "--model_name_or_path", tiny("gpt2"), *flags).status == 0
    stored = ["train_file_answers.jsonl", "unlabeled_file_answers.jsonl"]
    descent = {"optim": "sgd", "learning_rate": 0.01, **files}
    outcome = train(teacher=stored, output_dir="from-files", **descent)
    assert "Learning from 8 labelled and 12 unlabelled" in outcome.err  # not the 4 that are held out
    assert train(teacher=tiny("gpt2"), output_dir="from-model", **descent).status == 0
    assert_same(saved_weights("from-files"), saved_weights("from-model"), 1e-3)

    assert "No teacher has an answer to 12 of the 20" in train(teacher=stored[0], **files).err
    assert "predict --with_scores" in train(teacher=files["validation_file"], **files).err


def test_a_student_needs_no_labels_and_learns_its_teachers_answers(train, command, files, tiny):
    flags = {"train_file": None, "unlabeled_file": files["unlabeled_file"], "max_steps": 60, "learning_rate": 3e-3}
    asked = ["--test_file", files["unlabeled_file"], "--with_scores"]
    rows = command("predict", "--model_name_or_path", tiny(), *asked).rows
    wanted = [number % 4 for number in range(len(rows))]
    lines = (json.dumps(row | {"probabilities": np.eye(4)[n].tolist()}) for row, n in zip(rows, wanted, strict=True))
    Path("answers.jsonl").write_text("\n".join(lines))
    outcome = train(teacher="answers.jsonl", **flags)
    assert outcome.status == 0, outcome.err
    assert [row["prediction"] for row in command("predict", "--model_name_or_path", "run", *asked).rows] == wanted


def test_another_teacher_is_another_run(train, files, tiny):
    assert train(**files, unlabeled_ratio=1, vat_eps=1).status == 0
    assert "different teacher" in train(**files, vat_eps=1, teacher=tiny("gpt2")).err
    assert train(**files, teacher=tiny("gpt2"), output_dir="student").status == 0
    assert "different teacher" in train(**files, teacher=tiny("gpt2"), teacher_weight=1, output_dir="student").err
    assert train(**files, teacher="student", output_dir="student").status == 2


def test_soft_labels_count_in_a_runs_identity():
    soft = [[replace(question, soft_label=row) for question in LABELLED] for row in ([0.25] * 4, [1, 0, 0, 0])]
    assert len({str(RunData(questions).identity) for questions in (LABELLED, *soft)}) == 3


def test_a_teacher_that_has_seen_the_validation_questions_is_named(train, trained_run, questions_file):
    outcome = train(teacher=trained_run, validation_file=questions_file)
    assert f"The teacher {trained_run} was already trained on 24 of the 24 validation" in outcome.err
