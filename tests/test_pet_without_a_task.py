"""PET from a table alone, and what it tells its user about the labels."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import transformers
import yaml

from hf_mcqa import DataError, Predictor, ReadOptions, load_questions
from hf_mcqa.batching.tokens import TextTokenizer
from hf_mcqa.data.form_guessing import guess_form
from hf_mcqa.pet import checks, load_task
from hf_mcqa.pet.centroids import Centroids
from hf_mcqa.pet.committee import Committee
from hf_mcqa.pet.generations import Generation
from hf_mcqa.pet.guessing import guess_settings

from tiny import SAMPLE, mixed_questions, write_questions

TWO = ["positive", "negative"]


def write_csv(name, rows):
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return str(name)


@pytest.fixture
def pet(command, tiny):
    rows = [
        [f"T-{n}", "mail", q.stem, ["water", "the_garden"][n % 2] if n < 8 else ""] for n, q in enumerate(SAMPLE[:40])
    ]
    write_csv("tickets.csv", [["Ticket No", "channel", "Customer Message", "Category"], *rows])

    def run(*flags, train="tickets.csv", sentence_model=None):
        models = ["--model_name_or_path", tiny(), "--sentence_model", sentence_model or tiny()]
        sizes = ["--member_steps", 2, "--max_steps", 2, "--bf16", "false"]
        return command("pet", "--train_file", train, *models, *sizes, "--output_dir", "out", *flags)

    return run


@pytest.mark.parametrize("layout", ["pattern", "centroids"])
def test_one_table_with_a_few_labels_is_enough(pet, command, monkeypatch, layout):
    monkeypatch.setattr(Committee, "is_like_its_centroids", lambda _: layout == "centroids")
    outcome = pet()
    assert outcome.status == 0, outcome.err
    assert "text = Customer Message; label = Category" in outcome.err
    assert "Plan, with 8 labelled, 32 unlabelled" in outcome.err
    assert "this is an estimate" in outcome.out
    pool = list(csv.reader(Path("out/unlabeled_predictions.csv").read_text("utf-8-sig").splitlines()))
    assert pool[0] == ["Ticket No", "channel", "Customer Message", "Category", "predicted", "probability"]
    assert [row[:3] for row in pool[1:]] == [[f"T-{n}", "mail", SAMPLE[n].stem] for n in range(8, 40)]

    predictor = Predictor.from_pretrained("out", dtype="float32")
    assert predictor.model.task.name == layout
    rows = command("predict", "--model_name_or_path", "out", "--test_file", "tickets.csv", "--dtype", "float32").rows
    assert rows[3]["id"] == "T-3"
    assert predictor.predict(SAMPLE[3].stem)[0].probabilities == pytest.approx(rows[3]["probabilities"], abs=1e-4)
    assert load_questions("tickets.csv", form=load_task("out/guessed_task.yaml").form)[3].id == "T-3"


@pytest.mark.parametrize("layout", ["pattern", "centroids"])
def test_a_layout_that_is_named_decides_the_final_model(pet, monkeypatch, layout):
    monkeypatch.setattr(Committee, "is_like_its_centroids", lambda _: layout != "centroids")
    outcome = pet("--layout", layout)
    assert outcome.status == 0, outcome.err
    assert Predictor.from_pretrained("out").model.task.name == layout


def test_the_report_has_the_centroids_as_a_baseline(pet):
    write_csv("dev.csv", [["Customer Message", "Category"], *([q.stem, "Water"] for q in SAMPLE[50:60])])
    assert pet("--validation_file", "dev.csv").status == 0
    assert "| nearest centroids " in Path("out/report.md").read_text()


def test_a_table_with_no_unlabelled_row_trains_on_its_labels(pet):
    file = write_csv("all.csv", [["text", "label"], *([q.stem, TWO[n % 2]] for n, q in enumerate(SAMPLE[:8]))])
    outcome = pet(train=file)
    assert outcome.status == 0, outcome.err
    assert json.loads(Path("out/all_results.json").read_text())["train_samples"] == 8


def test_questions_need_no_task_either(pet):
    file = write_questions(Path("questions.jsonl"), mixed_questions(20))
    outcome = pet("--num_labeled", 4, train=file, sentence_model="none")
    assert outcome.status == 0, outcome.err
    assert "4 labelled, 16 unlabelled" in outcome.err


def test_inspect_reads_such_a_table(pet, command, tiny):
    outcome = command("inspect", "tickets.csv", "--model_name_or_path", tiny())
    assert "40 questions, 8 labelled" in outcome.out, outcome.err


@pytest.mark.parametrize(
    ("header", "fields"),
    [
        (["id", "subject", "body", "agent reply", "label"], ["subject", "body"]),
        (["番号", "件名", "お問い合わせ内容", "回答", "分類"], ["件名", "お問い合わせ内容"]),
        (["id", "a", "b", "c", "type"], ["b"]),
    ],
)
def test_a_column_that_might_give_the_label_away_is_not_read(tmp_path, header, fields):
    rows = [[n, "short", "the longest text of all", "a reply", TWO[n % 2]] for n in range(4)]
    form = guess_form([write_csv(tmp_path / "t.csv", [["Exported on Monday"], header, *rows])], ReadOptions())
    assert (list(form.fields), form.labels, form.id_column) == (fields, sorted(TWO), header[0])


@pytest.mark.parametrize(
    ("header", "labels", "message"),
    [("label", "01", "are no words"), ("label", "AB", "are no words"), ("mood", TWO, "--answer_column")],
)
def test_labels_that_cannot_be_guessed_are_refused(tmp_path, header, labels, message):
    file = write_csv(tmp_path / "t.csv", [["text", header], *(["some text", label] for label in labels)])
    with pytest.raises(DataError, match=message):
        guess_form([file], ReadOptions())


def test_a_label_is_read_by_the_words_that_only_it_has(tmp_path, tiny):
    labels = ["water_issue", "Garden Issue", "issue", "Water Issue.", "ＩＳＳＵＥ"]
    form = guess_form([write_csv(tmp_path / "t.csv", [["text", "label"], *(["x", n] for n in labels)])], ReadOptions())
    settings = guess_settings(form, False, TextTokenizer(transformers.AutoTokenizer.from_pretrained(tiny())))
    (verbalizer,) = yaml.safe_load(yaml.safe_dump(settings))["verbalizers"]
    words = {label: [word.lower() for word in own] for label, own in verbalizer.items()}
    assert (len(words), words["water_issue"], words["issue"]) == (3, ["water"], ["issue"])


def test_numbers_that_the_untrained_patterns_contradict_stop_the_run(command, tiny, monkeypatch):
    write_csv("reviews.csv", [["text", "label"], *([q.stem, 1 - n % 2] for n, q in enumerate(SAMPLE[:4]))])
    logits = np.array([[2.0, 0.0], [0.0, 1.0]] * 2)
    monkeypatch.setattr(Generation, "logits", lambda *_, **__: logits)

    def run(verbalizer):
        Path("task.yaml").write_text(f'label: label\npatterns: ["{{text}} {{mask}}."]\nverbalizers: [{verbalizer}]')
        flags = ["--task", "task.yaml", "--validation_file", "reviews.csv", "--model_name_or_path", tiny()]
        return command("pet", "--method", "patterns", *flags)

    wrong = run("{positive: water, negative: garden}")
    assert wrong.status == 2
    assert "0 = positive: water" in wrong.err
    assert "seem to mean 0 = negative, 1 = positive" in wrong.err
    logits = logits[:, ::-1]
    assert run("{negative: garden, positive: water}").status == 0


def test_a_label_that_is_never_or_far_too_often_predicted_is_named(caplog):
    labels = np.array([0, 1, 2] * 4)
    checks.warn_of_lopsided_answers("abc", labels, np.array([0] * 50 + [1] * 30 + [2] * 20))
    assert not caplog.text
    checks.warn_of_lopsided_answers("abc", labels, np.array([0] * 90 + [1] * 10))
    assert "90% of the unlabelled examples got the label a" in caplog.text
    assert "No unlabelled example got the label c" in caplog.text


def test_the_centroids_model_gives_the_centroids_scores(tiny):
    records = [type(q)(q.stem, TWO, n % 2) for n, q in enumerate(SAMPLE[:12])]
    centroids = Centroids.of(str(tiny()), TWO, {"labelled": records[:6], "pool": records[6:]}, "cpu")
    answers = Predictor(centroids.as_model(centroids.sums()), dtype="float32").predict(records[6:])
    assert np.array([answer.scores for answer in answers]) == pytest.approx(centroids.scores("pool"), abs=1e-3)
    without_first = Centroids.of(str(tiny()), TWO, {"labelled": records[1:6], "pool": records[:1]}, "cpu")
    assert centroids.scores("labelled")[0] == pytest.approx(without_first.scores("pool")[0], abs=1e-3)
