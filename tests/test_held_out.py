"""What is scored is not learned from, and a score means what it says."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import pytest
import transformers

from hf_mcqa import DataError, MultipleChoiceArguments, MultipleChoiceTrainer, Predictor, Question, SettingsError
from hf_mcqa.data.splits import digests

from tiny import SAMPLE, write_questions

LEARNING = {"layout": "text", "max_steps": 80, "learning_rate": 3e-3}


def rows(file):
    return [json.loads(line) for line in Path(file).read_text().splitlines()]


def results(folder):
    return json.loads(Path(folder, "all_results.json").read_text())


def classified(classes):
    kinds = ["place" if question.stem.startswith("Where") else "thing" for question in SAMPLE[:40]]
    return [Question(q.stem, classes, classes.index(kind)) for q, kind in zip(SAMPLE, kinds, strict=False)]


def test_vat_never_gets_a_validation_or_a_test_question(train, monkeypatch, tmp_path):
    pools, run = [], MultipleChoiceTrainer.train

    def watched(trainer, **keywords):
        pools.append({question.id for question in trainer.unlabeled_dataset})
        return run(trainer, **keywords)

    monkeypatch.setattr(MultipleChoiceTrainer, "train", watched)
    questions = [replace(question, id=str(number)) for number, question in enumerate(SAMPLE[:60])]
    parts = {"train_file": questions[:40], "test_file": questions[40:50], "unlabeled_file": questions}
    files = {flag: write_questions(tmp_path / f"{flag}.jsonl", part) for flag, part in parts.items()}
    assert train(vat_eps=1, **files).status == 0
    scored = {row["id"] for split in ("eval", "test") for row in rows(f"run/{split}_predictions.jsonl")}
    assert len(scored) >= 14
    assert pools == [{question.id for question in questions} - scored]


def test_a_trainer_keeps_its_validation_questions_from_vat(tiny, tmp_path):
    def trainer(unlabeled):
        args = MultipleChoiceArguments(str(tmp_path), vat_eps=1.0)
        return MultipleChoiceTrainer(tiny(), args, None, SAMPLE[:4], SAMPLE[4:8], unlabeled_dataset=unlabeled)

    assert [question.stem for question in trainer(SAMPLE[4:10]).unlabeled_dataset] == [q.stem for q in SAMPLE[8:10]]
    with pytest.raises(SettingsError, match="Every unlabelled question"):
        trainer(SAMPLE[4:8])


def test_pets_pool_has_no_test_question(command, tiny, tmp_path):
    pool, test = (write_questions(tmp_path / f"{n}.jsonl", SAMPLE[:n]) for n in (12, 4))
    words = ["--task", "choices", "--method", "patterns", "--unlabeled_file", pool, "--test_file", test]
    assert command("pet", *words, "--model_name_or_path", tiny(), "--output_dir", "out").status == 0
    labelled = csv.DictReader(Path("out/unlabeled_predictions.csv").read_text("utf-8-sig").splitlines())
    assert [row["question"] for row in labelled] == [question.stem for question in SAMPLE[4:12]]


def test_test_questions_never_choose_the_checkpoint(train, questions_file, batches):
    watching = {"eval_strategy": "epoch", "save_strategy": "epoch", "load_best_model_at_end": True}
    outcome = train(validation_split=0, test_file=questions_file, **watching)
    assert (outcome.status, batches) == (2, [])
    assert "needs validation questions" in outcome.err


def test_a_continued_run_holds_out_only_new_questions_or_says_so(train, command, tmp_path):
    old, new = (
        [replace(q, id=f"{name} {n}") for n, q in enumerate(part)]
        for name, part in (("old", SAMPLE[:40]), ("new", SAMPLE[40:50]))
    )
    old_file, both = write_questions(tmp_path / "old.jsonl", old), write_questions(tmp_path / "both.jsonl", old + new)
    assert train(train_file=old_file, validation_split=0, output_dir="first").status == 0
    assert train(model_name_or_path="first", train_file=both, output_dir="second").status == 0
    assert {row["id"].split()[0] for row in rows("second/eval_predictions.jsonl")} == {"new"}
    others = write_questions(tmp_path / "others.jsonl", SAMPLE[60:70])
    assert train(model_name_or_path="first", train_file=others, output_dir="third").status == 0
    outcome = train(model_name_or_path="third", train_file=others, validation_file=both, output_dir="fourth")
    assert "third was already trained on 40 of the 50 validation questions" in outcome.err
    assert (
        "trained on 40 of these 50"
        in command("evaluate", "--model_name_or_path", "first", "--validation_file", both).err
    )


def test_classes_are_matched_by_name_in_any_order(train, tmp_path):
    forwards = write_questions(tmp_path / "f.jsonl", classified(["place", "thing"]))
    backwards = write_questions(tmp_path / "b.jsonl", classified(["thing", "place"]))
    assert train(train_file=forwards, validation_file=backwards, test_file=forwards, **LEARNING).status == 0
    assert results("run")["eval_accuracy"] == results("run")["test_accuracy"] == 1
    again = {"model_name_or_path": "run", "validation_file": backwards, "learning_rate": 0}
    assert train(train_file=backwards, output_dir="continued", **again).status == 0
    assert train(train_file=None, output_dir="scored", **again).status == 0
    assert results("continued")["eval_accuracy"] == results("scored")["eval_accuracy"] == 1

    predictor, questions = Predictor.from_pretrained("continued"), classified(["thing", "place"])
    assert [answer.prediction for answer in predictor.predict(questions)] == [question.label for question in questions]
    with pytest.raises(DataError, match="the choices must be"):
        predictor.predict(Question("Where?", ["place", "person"]))


def test_a_stock_classifier_gets_the_names_of_its_classes(tiny, tmp_path):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(tiny())
    args = MultipleChoiceArguments(str(tmp_path), **LEARNING)
    trainer = MultipleChoiceTrainer(model, args, None, classified(["thing", "place"]), classified(["place", "thing"]))
    trainer.train()
    assert trainer.evaluate()["eval_accuracy"] == 1
    trainer.save_model()
    assert transformers.AutoConfig.from_pretrained(tmp_path).id2label == {0: "thing", 1: "place"}


def test_a_model_trained_with_evidence_is_scored_with_it(train, command, questions_file, tmp_path):
    Path("facts.txt").write_text("\n".join(f"{q.stem[:-1]} is {q.answer}" for q in SAMPLE))
    command("index", "facts.txt", "--output_dir", "index")
    assert train(index="index", evidence_count=1, validation_file=questions_file).status == 0
    scoring = {
        "model_name_or_path": "run",
        "train_file": None,
        "validation_file": questions_file,
        "output_dir": "again",
    }
    assert "Pass the same --index" in train(**scoring).err
    assert train(index="index", **scoring).status == 0
    for again, first in zip(rows("again/eval_predictions.jsonl"), rows("run/eval_predictions.jsonl"), strict=True):
        assert again["probabilities"] == pytest.approx(first["probabilities"], abs=1e-6)
    Path("found.jsonl").write_text(command("retrieve", questions_file, "--index", "index").out)
    assert "has none" in train(train_file="found.jsonl", validation_file=questions_file, output_dir="half").err


def test_accuracy_goes_by_the_gold_label_beside_a_soft_one(trainer_for):
    questions = [replace(question, label=0, soft_label=[0.1, 0.7, 0.1, 0.1]) for question in SAMPLE[:8]]
    assert trainer_for().predict(questions).label_ids.tolist() == [0] * 8


def test_another_runs_checkpoint_brings_its_training_questions_along(train, questions_file, tmp_path):
    assert train(validation_split=0, save_total_limit=2, output_dir="first").status == 0
    flags = {"train_file": write_questions(tmp_path / "q.jsonl", SAMPLE[60:70]), "validation_file": questions_file}
    outcome = train(resume_from_checkpoint="first/checkpoint-2", max_steps=3, **flags)
    assert "first/checkpoint-2 was already trained on 24 of the 24 validation questions" in outcome.err


def test_the_digests_that_models_store_do_not_change():
    question = Question("Where do  FISH live?", ["trees", "water"])
    assert digests([question, Question("where do fish live", ["water", "trees"])]).tolist() == [-303511389509593240] * 2
