"""Probabilities that mean what they say, and answers that are withheld."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

from hf_mcqa import MultipleChoiceArguments, MultipleChoiceTrainer, Predictor
from hf_mcqa.runs.answers import read_predictions, softmax
from hf_mcqa.runs.calibration import accuracy_by_coverage, calibration_error, fit_temperature

from tiny import SAMPLE, write_questions


@pytest.mark.parametrize("temperature", [0.4, 3.0])
def test_the_temperature_that_made_the_labels_is_found(temperature):
    rng = np.random.default_rng(0)
    scores = [temperature * 2 * rng.normal(size=2 + n % 4) for n in range(4_000)]
    labels = np.array([rng.choice(len(row), p=softmax(row / temperature)) for row in scores])
    found = fit_temperature(scores[:2_000], labels[:2_000])
    assert found == pytest.approx(temperature, rel=0.08)
    hits = np.array([row.argmax() for row in scores[2_000:]]) == labels[2_000:]
    before, after = (np.array([softmax(row / by).max() for row in scores[2_000:]]) for by in (1, found))
    assert calibration_error(after, hits) < 0.04 < 0.1 < calibration_error(before, hits)


def test_a_few_easy_questions_do_not_make_every_answer_certain():
    assert fit_temperature([[1.0, 0.0]] * 20, [0] * 20) > 0.2


def test_each_coverage_comes_with_the_limit_that_gives_it():
    confidences = np.linspace(0.3, 1, 101)
    rows = accuracy_by_coverage(confidences, confidences > 0.649)
    assert [row["coverage"] for row in rows] == pytest.approx([1, 0.9, 0.75, 0.5, 0.25, 0.1], abs=0.02)
    assert (rows[0]["accuracy"], rows[3]["accuracy"]) == (51 / 101, 1)


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_a_trained_model_keeps_its_temperature_for_its_own_rule_only(train, tiny, family):
    files = {"train_file": SAMPLE[:16], "validation_file": SAMPLE[16:56]}
    files = {flag: write_questions(Path(f"{flag}.jsonl"), part) for flag, part in files.items()}
    assert train(model_name_or_path=tiny(family), **files).status == 0
    predictor = Predictor.from_pretrained("run", dtype="float32")
    answers = predictor.predict(SAMPLE[16:56])
    expected = fit_temperature([answer.scores for answer in answers], [question.label for question in SAMPLE[16:56]])
    assert predictor.temperature == pytest.approx(expected, rel=0.03) != 1
    for answer, stored in zip(answers, read_predictions(Path("run"), "eval"), strict=True):
        assert answer.probabilities == pytest.approx(softmax(np.array(answer.scores) / predictor.temperature))
        assert answer.probabilities == pytest.approx(stored["probabilities"], abs=1e-4)
    assert Predictor.from_pretrained("run", max_seq_length=64).temperature == predictor.temperature
    assert Predictor.from_pretrained("run", prompt="{question} So {answer}").temperature == 1


@pytest.mark.parametrize(("held_out", "is_calibrated"), [(SAMPLE[30:60], True), (SAMPLE[:30], False)])
def test_in_python_too_but_never_on_questions_that_it_was_trained_on(tiny, tmp_path, held_out, is_calibrated):
    args = MultipleChoiceArguments(str(tmp_path), max_steps=2, save_strategy="no")
    trainer = MultipleChoiceTrainer(tiny(), args, train_dataset=SAMPLE[:30], eval_dataset=held_out)
    trainer.train()
    assert (Predictor(trainer.model).temperature != 1) == is_calibrated


@pytest.mark.parametrize(("held_out", "is_calibrated"), [(10, True), (9, False)])
def test_a_limit_on_a_model_that_is_not_calibrated_is_warned_of(train, command, held_out, is_calibrated):
    files = {"train_file": SAMPLE[:16], "validation_file": SAMPLE[16 : 16 + held_out]}
    files = {flag: write_questions(Path(f"{flag}.jsonl"), part) for flag, part in files.items()}
    assert train(**files).status == 0
    asked = ["predict", "--model_name_or_path", "run", "--test_file", files["validation_file"]]
    assert ("not calibrated" in command(*asked, "--min_probability", 0.5).err) != is_calibrated
    assert "not calibrated" not in command(*asked).err


def test_below_the_least_probability_there_is_no_answer(command, trained_run, questions_file):
    asked = ["--model_name_or_path", trained_run, "--dtype", "float32"]
    (scores,) = command("evaluate", *asked, "--validation_file", questions_file).rows
    half = next(row for row in scores["by_coverage"] if row["coverage"] < 0.6)
    asked += ["--min_probability", half["min_probability"]]
    assert command("evaluate", *asked, "--validation_file", questions_file).rows[0]["answered"] == half

    rows = command("predict", *asked, "--test_file", questions_file).rows
    is_sure = [max(row["probabilities"]) >= half["min_probability"] for row in rows]
    assert [row["choice"] is not None for row in rows] == is_sure
    assert np.mean(is_sure) == half["coverage"]
    predictor = Predictor.from_pretrained(trained_run, dtype="float32", min_probability=half["min_probability"])
    assert json.loads(json.dumps([answer.to_dict() for answer in predictor.predict(questions_file)])) == rows
    assert command("predict", *asked, "--test_file", questions_file, "--output_file", "a.csv").status == 0
    sheet = list(csv.DictReader(Path("a.csv").read_text("utf-8-sig").splitlines()))
    assert [row["result"] != "too unsure to answer" and bool(row["predicted"]) for row in sheet] == is_sure
    assert "write 0.8" in command("predict", "--test_file", questions_file, "--min_probability", 80).err
