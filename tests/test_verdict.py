"""What a run says of itself: its verdict and its curve, and when it stops."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from hf_mcqa import Question, load_questions
from hf_mcqa.data.loading import SAMPLE_TRAIN, SAMPLE_VALIDATION
from hf_mcqa.runs.verdict import gain_interval, judge, wilson_interval

from equalities import assert_same, saved_weights
from tiny import SAMPLE, write_questions


def curve():
    with Path("run/learning_curve.csv").open() as file:
        return list(csv.DictReader(file))


def results():
    return json.loads(Path("run/all_results.json").read_text())


def hits(kept, won, lost, missed):
    """Which questions were right before training, and which after."""
    counts = [kept, won, lost, missed]
    return np.repeat([True, False, True, False], counts), np.repeat([True, True, False, False], counts)


@pytest.mark.parametrize(("right", "count"), [(0, 5), (1, 1), (31, 50), (640, 1221)])
def test_the_interval_is_scipys(right, count):
    expected = stats.binomtest(right, count).proportion_ci(method="wilson")
    assert wilson_interval(right / count, count) == pytest.approx(list(expected), abs=1e-6)


@pytest.mark.parametrize("count", [10, 50, 500])
def test_the_interval_of_a_gain_holds_the_true_one_nineteen_times_in_twenty(count):
    samples = np.random.default_rng(0).multinomial(count, [0.3, 0.2, 0.1, 0.4], size=2_000)
    intervals = [gain_interval(*hits(*counts)) for counts in samples]
    assert 0.94 < np.mean([low <= 0.1 <= high for low, high in intervals]) < 0.99


@pytest.mark.parametrize(
    ("counts", "start", "guesses"),
    [
        ((400, 200, 50, 350), "Training helped: +15.0 points", False),
        ((2, 17, 0, 1), "Training helped", False),
        ((400, 50, 200, 350), "Training made the model worse: -15.0 points", False),
        ((400, 50, 45, 505), "Training did not clearly help", False),
        ((150, 100, 100, 650), "Training did not clearly help", True),
        ((20, 8, 4, 18), "There are too few validation questions (50)", False),
        ((3, 0, 0, 0), "There are too few validation questions (3)", False),
    ],
)
def test_the_sentence_fits_the_figures(counts, start, guesses):
    questions = [Question("?", ["a", "b", "c", str(n)], 0) for n in range(sum(counts))]
    verdict = judge(questions, *hits(*counts))["verdict"]
    assert verdict.startswith(start)
    assert ("guessing" in verdict) == guesses


def test_with_the_same_choices_throughout_chance_is_the_commonest_answer():
    questions = [Question("?", ["yes", "no"], int(n < 20)) for n in range(200)]
    found = judge(questions, *hits(90, 90, 10, 10))
    assert found["eval_chance"] == 0.9
    assert "not clearly better than guessing" in found["verdict"]


def test_a_run_gives_its_verdict_and_keeps_its_curve(train, command, tiny, tmp_path):
    held = write_questions(tmp_path / "held.jsonl", SAMPLE[30:70])
    outcome = train(validation_file=held, max_steps=25, learning_rate=1e-3)
    flags = ["--validation_file", held, "--dtype", "float32", "--model_name_or_path"]
    before, after = (json.loads(command("evaluate", *flags, model).out)["accuracy"] for model in (tiny(), "run"))
    lines = {line[:26].strip(): line[26:] for line in outcome.out.splitlines()}
    assert lines["chance"] == "25.0% (95% interval: 14.2 to 40.2)"
    assert lines["before training"].startswith(f"{before:.1%} (")
    assert lines["after training"].startswith(f"{after:.1%} (")
    assert results()["verdict"] in outcome.out
    assert [int(row["step"]) for row in curve() if row["loss"]] == list(range(2, 25, 2))
    scores = {row["step"]: float(row["eval_accuracy"]) for row in curve() if row["eval_accuracy"]}
    assert scores == {"0": before, "25": after}
    assert Path("run/learning_curve.png").read_bytes().startswith(b"\x89PNG")


def test_a_verdict_admits_what_it_cannot_know(train, questions_file):
    assert "no telling whether training helped" in train(validation_split=0).out
    assert "trained on 24 of the validation questions" in train("--overwrite", validation_file=questions_file).out


def test_logging_steps_that_are_given_hold(train):
    train(max_steps=12, logging_steps=5)
    assert [row["step"] for row in curve() if row["loss"]] == ["5", "10"]


@pytest.fixture
def overfitting(tmp_path):
    """Flags under which every step makes the validation loss worse."""
    wrong = [Question(q.stem, q.choices, (q.label + 1) % 4) for q in SAMPLE[:8]]
    files = {
        "train_file": write_questions(tmp_path / "right.jsonl", SAMPLE[:8]),
        "validation_file": write_questions(tmp_path / "wrong.jsonl", wrong),
    }
    rate = {"learning_rate": 3e-3, "warmup_steps": 0, "lr_scheduler_type": "constant", "stop_on_collapse": False}
    return files | rate | {"max_steps": 40, "early_stopping_patience": 3}


@pytest.mark.parametrize("metric", [None, "loss"])
def test_early_stopping_keeps_the_best_model(train, overfitting, batches, metric):
    outcome = train(**overfitting, metric_for_best_model=metric)
    name, best = ("eval_loss", min) if metric else ("eval_accuracy", max)
    scores = {int(row["step"]): float(row[name]) for row in curve()[1:] if row[name]}
    best_step = best(scores, key=scores.get)
    assert len(batches) == best_step + 3 < 40
    assert f"The best {name} was at step {best_step}." in outcome.err
    assert "also chose the checkpoint" in outcome.out
    assert "train_samples_per_second" not in results()
    train(**overfitting | {"early_stopping_patience": None, "max_steps": best_step, "output_dir": "plain"})
    assert_same(saved_weights("run"), saved_weights("plain"))


def test_early_stopping_needs_validation_questions(train):
    outcome = train(early_stopping_patience=1, validation_split=0)
    assert outcome.status == 2
    assert "needs validation questions" in outcome.err


def test_the_sample_cannot_be_answered_from_its_choices_alone():
    """Each set of choices stands once with each of them right, and in one of the two files only."""
    seen = set()
    for file in (SAMPLE_TRAIN, SAMPLE_VALIDATION):
        answers = {}
        for question in load_questions(file):
            answers.setdefault(frozenset(question.choices), []).append(question.answer)
        assert all(sorted(found) == sorted(choices) for choices, found in answers.items())
        assert seen.isdisjoint(answers)
        seen.update(answers)
