"""A run that learned nothing is no success."""

from pathlib import Path

import pytest

from hf_mcqa import Predictor, Question, TrainingError

from equalities import contents
from tiny import SAMPLE, write_questions

ALIKE = [Question(f"Which of {number}?", ["same", "same"], label=number % 2) for number in range(20)]


@pytest.fixture
def alike(tmp_path):
    return write_questions(tmp_path / "alike.jsonl", ALIKE)


@pytest.mark.parametrize("dropout", [0.0, 0.5])
def test_a_short_run_is_judged_by_its_own_answers_and_its_model_is_kept(train, tiny, alike, batches, dropout):
    flags = {"model_name_or_path": tiny("bert", dropout), "train_file": alike, "max_steps": 12}
    for _ in range(2):  # the second time it resumes, with no step left
        outcome = train(**flags)
        assert (outcome.status, outcome.out, len(batches)) == (1, "", 12)
        assert "collapsed" in outcome.err.splitlines()[-1]
    assert not Path("run/all_results.json").exists()
    assert Predictor.from_pretrained("run").predict(ALIKE[0])[0].probabilities == pytest.approx([0.5, 0.5], abs=0.02)
    assert (train(stop_on_collapse=False, **flags).status, len(batches)) == (0, 12)
    assert not list(Path("run").glob("checkpoint-*"))


def test_a_smoke_run_is_no_collapse(train, alike):
    assert train(train_file=alike, max_steps=5).status == 0


def test_a_classifier_that_gives_every_record_the_commoner_class_has_collapsed(trainer_for):
    records = [Question("Always the same.", ["x", "y"], label=int(number % 4 == 0)) for number in range(16)]
    with pytest.raises(TrainingError, match="collapsed"):
        trainer_for(questions=records, layout="text", max_steps=30, learning_rate=3e-3).train()


def test_a_collapsed_run_does_not_replace_a_finished_one(train, alike):
    assert train().status == 0
    finished = contents("run")
    outcome = train("--overwrite", train_file=alike, max_steps=12)
    assert outcome.status == 1
    assert contents("run").items() > finished.items()
    Predictor.from_pretrained(outcome.err.rpartition("kept in ")[2].strip().removesuffix("."))


def test_a_long_run_is_stopped_early_and_leaves_a_checkpoint(trainer_for):
    trainer = trainer_for(questions=ALIKE[:4], max_steps=450, dropout=0.5)
    with pytest.raises(TrainingError, match="collapsed: at step 200"):
        trainer.train()
    Predictor.from_pretrained(f"{trainer.args.output_dir}/checkpoint-200")


def test_weights_that_the_last_step_ruined_are_no_result(trainer_for):
    trainer = trainer_for(
        questions=SAMPLE[:4], max_steps=1, optim="sgd", learning_rate=1e38, warmup_steps=0, max_grad_norm=0.0
    )
    with pytest.raises(TrainingError, match="not finite"):
        trainer.train()
