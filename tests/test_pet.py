import csv
import json

import numpy as np
import pytest
import transformers

from hf_mcqa import DataError, Predictor, Question, SettingsError, load_questions
from hf_mcqa.batching.tokens import TextTokenizer
from hf_mcqa.pet import PetOptions, load_task
from hf_mcqa.pet.members import Members
from hf_mcqa.pet.selection import draw_by_label, draw_evenly, pick_teachers, quotas
from hf_mcqa.runs.answers import read_predictions, softmax
from hf_mcqa.tasks.pattern import PatternTask

from tiny import SAMPLE, cloze_questions, mixed_questions, write_questions

TASK = """
label: kind
patterns: ["{text} It is {mask}.", "{mask}: {sep} {text}"]
verbalizers:
  - {place: [water, the garden], thing: unbelievable}
"""


@pytest.fixture
def pet(command, tiny, tmp_path):
    (tmp_path / "task.yaml").write_text(TASK)
    rows = [{"text": q.stem, "kind": "place" if q.stem.startswith("Where") else "thing"} for q in SAMPLE]
    for name, part in (("train", rows[:110]), ("dev", rows[110:])):
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, part)))

    def run(*flags, task="task.yaml", train="train.jsonl", dev="dev.jsonl"):
        files = ["--train_file", train, "--unlabeled_file", train, "--validation_file", dev, "--output_dir", "out"]
        sizes = ["--num_labeled", 6, "--member_steps", 2, "--max_steps", 2, "--bf16", "false"]
        return command("pet", "--task", task, "--model_name_or_path", tiny(), *files, *sizes, *flags)

    return run


def results(tmp_path):
    return json.loads((tmp_path / "out/all_results.json").read_text())


LEARNING = "--num_labeled 16 --member_steps 40 --member_learning_rate 3e-3 --max_steps 50 --learning_rate 3e-3".split()


def test_pet_learns_and_its_result_is_a_pattern_that_takes_plain_texts(pet, command, tmp_path):
    assert pet(*LEARNING).status == 0
    assert results(tmp_path)["eval_accuracy"] >= 0.85
    stored = [row["choice"] for row in read_predictions(tmp_path / "out", "eval")]
    predictor, texts = Predictor.from_pretrained("out", dtype="float32"), [q.stem for q in SAMPLE[110:]]
    assert predictor.model.task.name == "pattern"
    for given in (texts, "dev.jsonl", [Question(text, ["place", "thing"]) for text in texts]):
        assert [answer.choice for answer in predictor.predict(given)] == stored
    assert [answer.choice for answer in predictor.predict(texts[0])] == stored[:1]
    with pytest.raises(DataError, match="classifier"):
        predictor.predict(SAMPLE[0])
    assert "40 questions, 40 labelled" in command("inspect", "dev.jsonl", "--model_name_or_path", "out").out


def test_with_the_text_layout_pet_gives_a_stock_classifier_with_label_names(pet, command, tmp_path):
    outcome = pet(*LEARNING, "--layout", "text")
    assert outcome.status == 0, outcome.err
    assert outcome.err.index("Plan, with 16 labelled, 110 unlabelled") < outcome.err.index("Members")
    assert results(tmp_path)["eval_accuracy"] >= 0.85  # the commoner label alone gives 0.775
    for part in ("pattern 0", "pattern 1", "ensemble, weighted, centred", "final classifier", "untrained"):
        assert part in (tmp_path / "out/report.md").read_text()
    assert (tmp_path / "out/report.png").stat().st_size > 1_000
    pool = list(csv.DictReader((tmp_path / "out/unlabeled_predictions.csv").read_text("utf-8-sig").splitlines()))
    assert (len(pool), pool[0]["text"], {row["predicted"] for row in pool}) == (110, SAMPLE[0].stem, {"place", "thing"})

    asked = ["--test_file", "dev.jsonl", "--dtype", "float32", "--with_scores"]
    answers = command("predict", "--model_name_or_path", "out", *asked).rows
    stock = transformers.pipeline("text-classification", str(tmp_path / "out"))([q.stem for q in SAMPLE[110:]])
    assert [answer["choice"] for answer in answers] == [result["label"] for result in stock]
    uncalibrated = softmax(np.array([answer["scores"] for answer in answers])).max(-1)
    assert uncalibrated == pytest.approx([result["score"] for result in stock], abs=1e-4)


@pytest.mark.parametrize(
    ("flags", "stages"),
    [
        ("--method patterns", ["untrained"]),
        ("--method supervised --vat_eps 1", ["result"]),
        (
            "--vat_eps 1 --mlm_alpha 0.1 --use_peft --pretrain_steps 2 --keep_members",
            ["untrained", "generation 1 (6)", "result"],
        ),
        (
            "--method ipet --growth 2 --repetitions 2 --pattern_indices 1",
            ["untrained", *(f"generation {n} ({s})" for n, s in ((1, 6), (2, 12), (3, 24))), "result"],
        ),
        (
            "--method ipet --num_labeled 0 --centre_logits",
            ["untrained", "generation 1 (10)", "generation 2 (50)", "result"],
        ),
    ],
)
def test_each_method_runs_its_stages(pet, tmp_path, flags, stages):
    outcome = pet(*flags.split())
    assert outcome.status == 0, outcome.err
    assert list(dict.fromkeys(row["stage"] for row in results(tmp_path)["ablations"])) == stages
    kept = [file for file in tmp_path.glob("out/members/*/model.safetensors") if "pretrained" not in file.parent.name]
    assert len(kept) == 2 * ("--keep_members" in flags)


@pytest.mark.parametrize(("task", "questions"), [("choices", mixed_questions), ("cloze", cloze_questions)])
def test_pet_serves_questions(pet, tmp_path, task, questions):
    train, dev = (
        write_questions(tmp_path / f"{n}.jsonl", part)
        for n, part in enumerate((questions(40)[:30], questions(40)[30:]))
    )
    outcome = pet("--method", "ipet", task=task, train=train, dev=dev)
    assert outcome.status == 0, outcome.err
    assert json.loads((tmp_path / "out/config.json").read_text())["architectures"] == ["BertForMaskedLM"]


def test_finished_members_are_kept_and_stale_ones_are_not_used(pet, monkeypatch):
    trained, train = [], Members._train

    def counted(self, prompt, *rest):
        trained.append(prompt.name)
        if len(trained) == 2:
            raise KeyboardInterrupt
        return train(self, prompt, *rest)

    monkeypatch.setattr(Members, "_train", counted)
    assert pet().status == 130
    assert "different member_steps" in pet("--member_steps", 3).err
    assert pet().status == 0
    assert trained == ["pattern 0", "pattern 1", "pattern 1"]
    assert pet("--num_labeled", 7, "--overwrite").status == 0
    assert len(trained) == 5


def test_truncation_shortens_the_longest_field_and_never_the_pattern(tiny):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny())
    prompt = load_task("mnli").prompts[2]
    record = Question("x", list(prompt.verbalizer), columns={"premise": "a " * 100 + "a.", "hypothesis": "b c."})
    tokenize = TextTokenizer(tokenizer)
    (example,) = PatternTask.of(prompt, tokenize, 20).encode([record], tokenize)
    text = "".join(tokenizer.convert_ids_to_tokens(list(example.text.ids)))
    assert text.startswith("[CLS]aaa")
    assert text.endswith("a?[SEP][MASK],bc.[SEP]")
    assert example.cut
    assert max(len(tokens.ids) for tokens in example.sequences) <= 20
    assert example.text.types[example.text.anchor] == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("unbelievable", "No", "quotation marks"),
        ("thing:", "No:", "quotation marks"),
        ("It is {mask}.", "It is.", "needs one {mask}"),
        ("{text} It", "{kind} It", "give the label away"),
        ("{text} It", "{text.__class__!r} It", "only a column's name"),
        ("{text} It", "{text It", "brace"),
        ("unbelievable", "water", "uses 'water' twice"),
        ("patterns", "pattern", "Did you mean patterns"),
        ("unbelievable}", "x}\n  - {place: a, other: b}", "same labels"),
        ("label: kind", "label: kind\nmetric: auc", "`metric` must be"),
        ("label: kind", "label: kind\nformat: 2", "format 2"),
    ],
)
def test_mistakes_in_a_task_file_are_named(tmp_path, old, new, message):
    (tmp_path / "task.yaml").write_text(TASK.replace(old, new))
    with pytest.raises(SettingsError, match=message):
        load_task(str(tmp_path / "task.yaml"))


@pytest.mark.parametrize(("word", "message"), [("猫", "cannot spell"), ("WATER", "same as the word")])
def test_words_the_model_cannot_tell_apart_are_caught_before_training(pet, tmp_path, word, message):
    (tmp_path / "task.yaml").write_text(TASK.replace("unbelievable", word), "utf-8")
    assert message in pet().err
    assert not (tmp_path / "out").exists()


def test_a_label_that_no_teacher_predicts_still_gets_its_quota():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(40, 3)) + np.array([9, 9, -900])
    chosen = draw_by_label(logits, np.array([5, 5, 5]), rng, is_first=False)
    assert np.bincount(list(chosen.values())).tolist() == [5, 5, 5]
    assert all(logits[index].argmax() == label for index, label in chosen.items() if label < 2)
    assert len(draw_by_label(logits, np.array([30, 30, 30]), rng, is_first=True)) == 40


def test_draws_keep_their_proportions():
    rng, labels = np.random.default_rng(0), np.array([0] * 90 + [1] * 8 + [2] * 2)
    assert np.bincount(labels[draw_evenly(labels, 10, rng)]).tolist() == [4, 4, 2]
    assert quotas(40, np.array([3, 3, 2, 2])).tolist() == [12, 12, 8, 8]
    assert quotas(10, np.ones(4)).sum() == 10
    teachers = pick_teachers(0, 18, rng)
    assert (len(teachers), 0 in teachers, pick_teachers(0, 1, rng)) == (4, False, [0])


def test_the_original_yahoo_files_count_from_one(tmp_path):
    (tmp_path / "train.csv").write_text('"5","Why?","Tell me.","Line\\nbreak"\n"10","Who?","",""\n')
    records = load_questions(tmp_path / "train.csv", form=load_task("yahoo").form)
    assert [(r.stem, r.answer) for r in records] == [
        ("Why? Tell me. Line break", "Computers & Internet"),
        ("Who?", "Politics & Government"),
    ]


@pytest.mark.parametrize(
    ("task", "path", "count", "first"),
    [
        ("agnews", "ag_news/test.csv", 7_600, "Business"),
        ("yelp", "yelp/test.csv", 1_000, "1 star"),
        ("yahoo", "yahoo/train.tsv", 160, "Computers & Internet"),
        ("mnli", "mnli/test.jsonl", 7_469, "neutral"),
        ("mnli", "mnli_glue_sample/dev_matched.tsv", 1, "neutral"),
        ("xstance", "xstance/valid.jsonl", 3_926, "FAVOR"),
    ],
)
def test_built_in_tasks_read_the_public_files(real_data, task, path, count, first):
    records = load_questions(real_data / path, form=load_task(task).form, labels="required")
    assert (len(records), records[0].answer) == (count, first)


def test_a_first_record_without_a_label_is_not_taken_for_a_title(tmp_path):
    (tmp_path / "r.csv").write_text('"","Fine."\n"5.0","Great."\n')
    records = load_questions(tmp_path / "r.csv", form=load_task("yelp").form)
    assert [(record.stem, record.label) for record in records] == [("Fine.", None), ("Great.", 4)]


def test_the_task_and_the_method_are_the_first_options():
    assert PetOptions("agnews", "ipet") == PetOptions(task="agnews", method="ipet")
