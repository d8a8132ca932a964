import json

import numpy as np
import pytest
from scipy import stats

from hf_mcqa import Answer, Question
from hf_mcqa.runs.answers import combine, write_predictions
from hf_mcqa.runs.metrics import score_predictions
from hf_mcqa.runs.record import RunRecord
from hf_mcqa.study.comparison import compare_seeds, describe, holm, paired_p_value

from tiny import SAMPLE, write_questions

# Student's sleep data (1908), the worked example of R's t.test.
DRUG_1 = [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0]
DRUG_2 = [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4]


def test_the_statistics_agree_with_students_worked_example():
    result = compare_seeds(DRUG_2, DRUG_1)
    assert result["p_welch"] == pytest.approx(0.07939, abs=1e-5)
    assert result["p_student"] == pytest.approx(0.07919 / 2, abs=1e-5)
    assert result["difference_interval"] == pytest.approx([-0.2054832, 3.3654832])
    assert paired_p_value(np.array(DRUG_2), np.array(DRUG_1)) == pytest.approx(0.002833, abs=1e-6)
    assert describe(np.subtract(DRUG_2, DRUG_1))["interval"] == pytest.approx([0.7001142, 2.4598858])
    assert holm([0.01, 0.04, None, 0.03, 0.005]) == pytest.approx([0.03, 0.06, None, 0.06, 0.02])


def test_macro_f1():
    scores = score_predictions(np.array([0, 2, 1, 0, 0, 1]), np.array([0, 1, 2, 0, 1, 2]), macro_f1=True)
    assert scores == pytest.approx({"accuracy": 1 / 3, "macro_f1": 0.8 / 3})


def test_the_three_ways_to_combine_can_disagree():
    question = Question("?", ["a", "b", "c"])
    members = [[0.4, 0.25, 0.35], [0.4, 0.25, 0.35], [0.001, 0.65, 0.349], [0.3, 0.35, 0.35], [0.5, 0.499, 0.001]]
    answers = [Answer.from_scores(question, np.log(row)) for row in members]
    assert [combine(question, answers, method).choice for method in ("vote", "probability")] == ["a", "b"]
    assert combine(question, answers[:3], "logit").choice == "c"


def finished_run(folder, right, count=200, lead=1.0, order=1, **identity):
    """A run that answers the first `right` questions rightly."""
    questions = [Question(f"{n}?", ["a", "b"], 0, id=str(n)) for n in range(count)][::order]
    answers = [Answer.from_scores(q, [lead, 0] if int(q.id) < right else [0, lead]) for q in questions]
    write_predictions(folder, "eval", questions, answers)
    RunRecord("finished", identity).write(folder)


@pytest.mark.parametrize(
    ("rights", "conclusion"),
    [
        ([130, 131, 132], "15.0 points above a, and the difference holds"),
        ([90, 103, 116], "1.0 points above a, which the choice of seeds alone could explain"),
        ([101, 101], "b scores the same as a."),
        ([150], "nothing can be concluded"),
    ],
)
def test_compare_leads_with_what_can_be_concluded(command, tmp_path, rights, conclusion):
    for name, counts in (("a", [100, 101, 102]), ("b", rights)):
        for seed, right in enumerate(counts):
            finished_run(tmp_path / name / str(seed), right, order=-1 if seed else 1)
    assert conclusion in command("compare", "a", "b").out.splitlines()[0]


def test_runs_that_share_seeds_are_tested_in_pairs_and_intervals_stay_possible(command, tmp_path):
    for seed, (plain, better) in enumerate([(10, 15), (100, 106), (190, 195)]):
        finished_run(tmp_path / f"a/{seed}", plain, seed=seed, vat_eps=0.0)
        finished_run(tmp_path / f"b/{2 - seed}", better, seed=seed, vat_eps=1.0)
    (report,) = command("compare", "a", "b", "--json").rows
    other = report["settings"][1]
    assert other["p_same_seeds"] == pytest.approx(stats.ttest_rel([15, 106, 195], [10, 100, 190]).pvalue)
    assert other["p_same_seeds"] < 0.01 < 0.9 < other["p_welch"]
    assert (other["interval"], other["changes"]) == ([0, 1], {"vat_eps": 1})


def test_compare_lists_the_questions_that_two_models_answer_differently(command, tmp_path):
    finished_run(tmp_path / "a", 100)
    finished_run(tmp_path / "b", 102, order=-1)
    (report,) = command("compare", "a", "b", "--json").rows
    assert report["disagreements"] == [
        {"id": str(n), "question": f"{n}?", "key": "a", "answers": ["b", "a"]} for n in (100, 101)
    ]
    assert "| 101? " in command("compare", "a", "b").out


def test_compare_scores_runs_and_plain_models_afresh(command, trained_run, tiny, tmp_path):
    file = write_questions(tmp_path / "common.jsonl", SAMPLE[60:90])
    (report,) = command("compare", trained_run, tiny("gpt2"), "--validation_file", file, "--json").rows
    for model, setting in zip((trained_run, tiny("gpt2")), report["settings"], strict=True):
        (alone,) = command("evaluate", "--model_name_or_path", model, "--validation_file", file).rows
        assert setting["mean"] == pytest.approx(alone["accuracy"])


def test_a_study_gives_files_for_a_paper_and_keeps_no_weights(command, tiny, questions_file, tmp_path):
    common = {"model_name_or_path": tiny(), "train_file": questions_file, "max_steps": 2, "validation_split": 0.3}
    settings = {"plain": None, "=100%_vat": {"vat_eps": 1}}
    (tmp_path / "s.json").write_text(json.dumps({"seeds": [7], "common": common, "settings": settings}))
    outcome = command("study", "s.json", "--seeds", 2)
    assert outcome.status == 0, outcome.err
    assert all(part in outcome.out for part in (f"Model: {tiny()}", "chance is", "=100%_vat has: vat_eps 1.0"))
    folder = tmp_path / "runs/s"
    assert sorted(path.name for path in (folder / "plain").glob("seed-*")) == ["seed-7", "seed-8"]
    assert r"=100\%\_vat & 2" in (folder / "report.tex").read_text()
    assert (folder / "report.csv").read_text("utf-8-sig").splitlines()[2].startswith("'=100%_vat,2,")
    assert all((folder / name).stat().st_size > 1_000 for name in ("scores.pdf", "learning_curves.png"))
    assert not list(folder.rglob("model.safetensors"))
    asked = command("predict", "--model_name_or_path", folder / "plain/seed-7", "--test_file", questions_file)
    assert "--keep_weights" in asked.err


def test_a_collapsed_run_is_shown_and_counted(command, tmp_path):
    finished_run(tmp_path / "a", 150)
    finished_run(tmp_path / "b/1", 160)
    finished_run(tmp_path / "b/2", 100, lead=1e-4)
    (report,) = command("compare", "a", "b", "--json").rows
    assert (report["settings"][1]["collapsed"], report["settings"][1]["mean"]) == (["2"], 0.65)
    assert "1 collapsed run is counted" in report["conclusion"]


def test_an_ensemble_matches_questions_and_refuses_other_data(command, tmp_path):
    finished_run(tmp_path / "a", 100)
    finished_run(tmp_path / "b", 150, lead=2.0, order=-1)
    finished_run(tmp_path / "c", 100, count=199)
    metrics, *answers = command("ensemble", "a", "b").rows
    assert (metrics["accuracy"], metrics["mean_run_accuracy"]) == (0.75, 0.625)
    assert [answer["id"] for answer in answers] == list(map(str, range(200)))
    for name in ("ensemble", "compare"):
        assert "not scored on the same questions" in command(name, "a", "c").err


def test_a_study_survives_a_failed_run_and_resumes(command, tiny, questions_file, tmp_path):
    common = {
        "model_name_or_path": tiny(),
        "train_file": questions_file,
        "validation_file": questions_file,
        "max_steps": 2,
        "bf16": False,
    }
    settings = {"plain": None, "<b>vat</b>": {"vat_eps": 1}, "broken": {"max_seq_length": 9_999}}
    (tmp_path / "s.json").write_text(json.dumps({"seeds": [3, 4], "common": common, "settings": settings}))
    first = command("study", "s.json", "--keep_weights")
    assert first.status == 1
    assert "Failed: broken, seed 3: --max_seq_length is 9999" in first.out
    page = (tmp_path / "runs/s/report.html").read_text()
    assert "&lt;b&gt;vat" in page
    assert "<b>vat" not in page

    settings["broken"] = {"max_seq_length": 99}
    (tmp_path / "s.json").write_text(json.dumps({"seeds": [3, 4], "common": common, "settings": settings}))
    second = command("study", "s.json")
    assert (second.status, second.err.count("cloze layout")) == (0, 2)
    assert [len(s["scores"]) for s in json.loads((tmp_path / "runs/s/report.json").read_text())["settings"]] == [
        2,
        2,
        2,
    ]

    _, *saved = command("ensemble", "runs/s/plain").rows
    models = ["runs/s/plain/seed-3", "runs/s/plain/seed-4"]
    live = command("predict", "--model_name_or_path", *models, "--test_file", questions_file, "--dtype", "float32").rows
    for one, other in zip(saved, live, strict=True):
        assert one["probabilities"] == pytest.approx(other["probabilities"], abs=1e-4)
