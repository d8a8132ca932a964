import csv
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import openpyxl
import pytest
import transformers

from hf_mcqa import ModelError, MultipleChoiceArguments, Predictor, Question, SettingsError, register_pipeline
from hf_mcqa.cli.catalogue import COMMANDS
from hf_mcqa.training.data import load_run_data

from tiny import mixed_questions, write_questions


def test_help_convert_compare_and_ensemble_do_not_load_torch(questions_file, trained_run, tmp_path):
    script = f"""
import contextlib, sys
from hf_mcqa.cli import main
run, other = {str(trained_run)!r}, {str(shutil.copytree(trained_run, tmp_path / "other"))!r}
for words in [["--help"], *([name, "--help"] for name in {list(COMMANDS)}),
              ["compare", run, other], ["ensemble", run, other], ["convert", {questions_file!r}]]:
    with contextlib.suppress(SystemExit):
        main(words)
sys.exit(bool({{"torch", "transformers"}} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert all(part in done.stdout for part in ("--vat_eps", "nothing can be concluded", "mean_run_accuracy"))
    assert json.loads(done.stdout.splitlines()[-1]).keys() == {"id", "context", "question", "choices", "label"}


def test_piped_output_has_no_progress_bars_and_ends_with_the_summary(tiny, questions_file, tmp_path):
    flags = ["--model_name_or_path", tiny(), "--train_file", questions_file, "--max_steps", "2"]
    line = [sys.executable, "-m", "hf_mcqa", "train", *flags, "--output_dir", tmp_path / "run"]
    output = subprocess.run(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=True).stdout
    assert "%|" not in output
    assert output.splitlines()[-1].startswith("Saved to")


def test_a_run_folder_is_all_that_predict_and_evaluate_need(command, trained_run, questions_file):
    results = json.loads((trained_run / "all_results.json").read_text())
    saved = [json.loads(line) for line in (trained_run / "eval_predictions.jsonl").read_text().splitlines()]
    assert {"train_samples_per_second", "train_loss", "eval_accuracy", "train_truncated"} <= results.keys()
    assert not list(trained_run.glob("checkpoint-*")) + list(trained_run.glob("*.bin"))
    model = ["--model_name_or_path", trained_run, "--dtype", "float32"]
    answers = command("predict", *model, "--test_file", questions_file, "--batch_tokens", 150).rows
    assert [answer["id"] for answer in answers] == [f"q{index}" for index in range(24)]
    for answer, earlier, question in zip(answers, saved, mixed_questions(24), strict=True):
        assert answer["probabilities"] == pytest.approx(earlier["probabilities"], abs=1e-4)
        assert answer["choice"] == question.choices[answer["prediction"]]
    (metrics,) = command("evaluate", *model, "--validation_file", questions_file).rows
    assert metrics["accuracy"] == results["eval_accuracy"] == sum(r["prediction"] == r["label"] for r in saved) / 24
    assert metrics["n"] == sum(band["n"] for band in metrics["by_confidence"]) == 24


def test_with_no_data_the_sample_is_used_in_a_new_folder_each_time(command, tiny):
    for number in (1, 2):
        outcome = command("train", "--model_name_or_path", tiny(), "--vat_eps", "1.0", "--max_steps", 1)
        assert "small sample" in outcome.err
        assert outcome.out.endswith(f"Saved to runs/run-{number}\n")


def test_a_settings_file_stands_for_flags_and_a_tenth_is_held_out(command, tiny, tmp_path):
    write_questions(tmp_path / "train.jsonl", mixed_questions(100))
    settings = f"model_name_or_path: {tiny()}\ntrain_file: train.jsonl\ntest_file: train.jsonl\n"
    settings += "learning_rate: 1e-4\nmax_steps: 1\n"
    (tmp_path / "run.yaml").write_text(settings + "output_dir: out\nreport_to: []\nvat_symmetric: false")
    assert command("train", "run.yaml").status == 0
    results = json.loads((tmp_path / "out/all_results.json").read_text())
    assert (results["train_samples"] + results["eval_samples"], results["test_samples"]) == (100, 100)
    assert 10 <= results["eval_samples"] <= 12
    assert json.loads((tmp_path / "out/run.json").read_text())["identity"]["learning_rate"] == 1e-4


def test_a_data_set_is_loaded_by_name_and_overlap_is_reported(command, tiny, tmp_path):
    (tmp_path / "set").mkdir()
    for split, count in (("train", 8), ("validation", 12)):
        write_questions(tmp_path / f"set/{split}.jsonl", mixed_questions(count))
    outcome = command("train", "--model_name_or_path", tiny(), "--dataset_name", "set", "--max_steps", 1)
    assert outcome.status == 0
    assert "8 of 12 validation questions are also in the training data" in outcome.err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train --train_file bad.csv", "bad.csv, row 3: the answer 'E'"),
        ("train --train_file unlabelled.csv", "unlabelled.csv, row 2: the question has no answer"),
        ("train --train_file missing.csv", "Cannot read missing.csv"),
        ("evaluate --validation_file bad.csv", "bad.csv, row 3"),
        ("predict --test_file missing.csv", "Cannot read missing.csv"),
        ("predict --test_file unlabelled.csv --output_file bad.csv", "bad.csv exists"),
        ("predict --test_file unlabelled.csv", "There is no model folder ./nowhere"),
        ("predict --test_file unlabelled.csv --encoding klingon", "not a known text encoding"),
        ("predict --test_file unlabelled.csv --layuot pair", "Did you mean --layout?"),
        ("train --vat_epsilon 1", "Did you mean --vat_eps?"),
        ("train --warmup_ratio 0.1", "Use --warmup_steps"),
        ("train --vat_eps -1", "at least 0"),
        ("train --vat_eps nan", "at least 0"),
        ("train --learning_rate fast", "invalid float value"),
        ("train --fp16 --use_cpu", "--fp16 does nothing on a CPU"),
        ("train --do_train --validation_file bad.csv", "Name it with --train_file"),
    ],
)
def test_a_mistake_gets_one_message_and_status_2_before_any_model_loads(command, tmp_path, words, message):
    (tmp_path / "bad.csv").write_text("question,A,B,answer\nx,a,b,A\ny,a,b,E\n")
    (tmp_path / "unlabelled.csv").write_text("question,A,B\nx,a,b\n")
    status, out, err = command(*words.split(), "--model_name_or_path", "./nowhere")
    assert (status, out) == (2, "")
    assert message in err.splitlines()[-1]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bad.csv", "unlabelled.csv"]


@pytest.mark.parametrize(
    "marks",
    [
        ["A", "B", "C"],
        ["(ａ)", "(ｂ)", "(ｃ)"],
        ["①", "②", "③"],
        ["ア", "イ", "ウ"],
        ["0", "1", "2"],
        ["=1+1", "dog", "-5"],
    ],
)
@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_a_spreadsheet_comes_back_with_answers_in_its_own_notation(command, trained_run, tmp_path, marks, suffix):
    rows = [["Topic", "Question", "A", "B", "C", "Answer"]]
    rows += [
        ["@home", question.stem, "=1+1", "dog", "-5", marks[n % 3]] for n, question in enumerate(mixed_questions(6))
    ]
    (tmp_path / "quiz.csv").write_text("\n".join(map(";".join, rows)), "utf-8")
    words = ["predict", "--model_name_or_path", trained_run, "--test_file", "quiz.csv"]
    answers = command(*words).rows
    assert command(*words, "--output_file", f"out.{suffix}")[:2] == (0, "")
    if suffix == "csv":
        written = list(csv.reader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines()))
        assert not any(cell.startswith(("=", "@")) for row in written for cell in row)
        written = [[cell.removeprefix("'") for cell in row] for row in written]
    else:
        sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
        assert all(cell.data_type != "f" for row in sheet for cell in row)
        written = [list(row) for row in sheet.values]
    assert [row[:6] for row in written] == rows
    assert written[0][6:] == ["predicted", "probability", "result", "key probability", "runner-up"]
    for row, answer in zip(written[1:], answers, strict=True):
        assert row[6] == marks[answer["prediction"]]
        assert float(row[7]) == pytest.approx(max(answer["probabilities"]), abs=1e-4)
        assert row[8] == ("same as the key" if row[6] == row[5] else "differs from the key")
        assert float(row[9]) == pytest.approx(answer["probabilities"][list(marks).index(row[5])], abs=1e-4)
        assert row[10] == marks[sorted(range(3), key=answer["probabilities"].__getitem__)[1]]


def test_nested_questions_become_a_flat_sheet_or_a_leaderboard_file(command, trained_run, questions_file, tmp_path):
    words = ["predict", "--model_name_or_path", trained_run, "--test_file", questions_file]
    letters = [[answer["id"], "ABCDE"[answer["prediction"]]] for answer in command(*words).rows]
    command(*words, "--output_file", "board.csv", "--output_format", "leaderboard")
    assert [line.split(",") for line in (tmp_path / "board.csv").read_text().splitlines()] == letters
    command(*words, "--output_file", "sheet.csv")
    assert command("convert", "sheet.csv").rows == command("convert", questions_file).rows


def test_inspect_reports_conflicts_truncation_and_overlap(command, tiny, tmp_path):
    questions = [
        Question("Which?", ["a", "b"], 0, id="one"),
        Question("which", ["b", "a"], 0, id="two"),
        Question("x " * 30, ["a", "b"], 1),
    ]
    files = write_questions(tmp_path / "a.jsonl", questions), write_questions(tmp_path / "b.jsonl", questions[2:])
    outcome = command(
        "inspect", *files, "--model_name_or_path", tiny(), "--max_seq_length", 16, "--histogram_file", "h.png"
    )
    for part in (
        "0 (66.7%), 1 (33.3%)",
        "conflicting: one, two",
        "longest 38",
        "--max_seq_length 16: 1",
        "overlap: 1 questions",
    ):
        assert part in outcome.out
    assert (tmp_path / "h.png").read_bytes().startswith(b"\x89PNG")


def test_a_predictor_marks_truncation_and_may_be_shared_by_threads(trained_run):
    predictor = Predictor.from_pretrained(trained_run, max_seq_length=40)
    questions = [*mixed_questions(15), Question("Why?", ["a", "b"], context="long " * 50)]
    alone = [predictor.predict(question) for question in questions]
    assert (alone[0][0].truncated, alone[-1][0].truncated, predictor.predict([])) == (False, True, [])
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(predictor.predict, questions * 4)) == alone * 4


def test_a_models_own_code_does_not_run_unasked(tmp_path):
    config = {"model_type": "mine", "auto_map": {"AutoConfig": "code.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "code.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(ModelError, match="--trust_remote_code"):
        Predictor.from_pretrained(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_later_format_is_refused_by_name(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "bert", "hf_mcqa": {"format": 2}}))
    with pytest.raises(SettingsError, match="format 2"):
        Predictor.from_pretrained(tmp_path)


def test_the_pipeline_answers_like_the_predictor(trainer_for):
    trainer = trainer_for(layout="joint", max_steps=1)
    trainer.train()
    trainer.save_model()
    register_pipeline()
    pipeline = transformers.pipeline("multiple-choice", model=trainer.args.output_dir)
    rows = [question.to_dict() for question in mixed_questions()]
    expected = [answer.to_dict() for answer in Predictor.from_pretrained(trainer.args.output_dir).predict(rows)]
    assert pipeline(rows) == expected
    assert pipeline(**rows[0]) == pipeline(rows[:1])[0]


def test_several_training_files_each_write_answers_their_own_way(train, tmp_path):
    (tmp_path / "letters.csv").write_text("question,A,B,C,answer\nOne?,a,b,c,C\n")
    rows = {"texts": ["e", "d"], "numbers": [1, 2]}
    for name, answers in rows.items():
        lines = [{"question": f"{name} {answer}?", "choices": ["d", "e", "f"], "answer": answer} for answer in answers]
        (tmp_path / f"{name}.json").write_text(json.dumps(lines))
    files = ["letters.csv", "texts.json", "numbers.json"]
    assert "numbers.json" in train(train_file=files).err.splitlines()[-1]
    assert train(train_file=files, answer_format="one_based", validation_split=0).status == 0
    assert "`letters.csv`, `texts.json`, `numbers.json`" in (tmp_path / "run/README.md").read_text()
    args = MultipleChoiceArguments(train_file=files, answer_format="one_based", validation_split=0)
    assert [(q.id, q.answer) for q in load_run_data(args).train] == list(zip("01234", "cedde", strict=True))
