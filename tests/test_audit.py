"""`hf-mcqa audit`, and the copy of a workbook that it and `predict` give back."""

import random
from dataclasses import replace
from xml.etree.ElementTree import canonicalize
from zipfile import ZipFile

import numpy as np
import openpyxl
import pytest
from openpyxl.chart import BarChart, Reference
from openpyxl.styles import Font, PatternFill

from hf_mcqa import Question, load_questions
from hf_mcqa.audit.findings import find_faults
from hf_mcqa.audit.giveaways import find_giveaways

from tiny import SAMPLE, write_questions

BANK = [Question(f"Question {n}?", ["ant", "bee", "cow", "dog"], n % 4, id=str(n)) for n in range(200)]


def knowing(scale):
    return scale * np.eye(4)[[question.label for question in BANK]]


def flagged(questions, opinions):
    findings = sorted(find_faults(questions, opinions), key=lambda finding: finding.order)
    return [(row["id"], row["reasons"], row["suggested"]) for row in (f.to_dict() for f in findings) if row["reasons"]]


def test_a_key_is_suspect_only_if_no_model_backs_it():
    overconfident, modest = knowing(40.0), knowing(3.0)
    overconfident[:20] = np.roll(overconfident[:20], 1, axis=1)
    overconfident[30], modest[30] = [0, 0, 90, 90], [0, 0, 9, 9]
    questions = [replace(question, label=0) if question.id == "51" else question for question in BANK]
    assert flagged(questions, [overconfident, modest]) == [("51", ["wrong_key"], "dog"), ("30", ["two_answers"], "dog")]


def test_faults_that_need_no_model_are_found_by_one_that_knows_nothing():
    questions = [
        *BANK[:197],
        Question("question 0 ?", ["dog", "cow", "bee", "ant"], 0, id="other key"),
        Question("QUESTION 1?", ["Dog", "Cow", "Bee", "Ant"], 2, id="same key"),
        Question("Twice?", ["ant", "bee", "ant", "dog"], 0, id="twice"),
    ]
    found = flagged(questions, [np.random.default_rng(0).normal(size=(200, 4))])
    conflict = ["conflicting_duplicate"]
    assert sorted(found) == [("0", conflict, None), ("other key", conflict, None), ("twice", ["repeated_choice"], None)]


def test_giveaways_are_told_from_chance():
    rng = random.Random(0)

    def bank(choose):
        choices = [["x" * length for length in rng.sample(range(1, 30), 4)] for _ in range(150)]
        return [Question("?", own, choose(own)) for own in choices]

    assert find_giveaways(bank(lambda own: rng.randrange(4))) == []
    (position,) = find_giveaways(bank(lambda own: rng.choice([0, 1, 2, 2, 2, 3])))
    assert position.startswith("The key is choice C in ")
    (length,) = find_giveaways(bank(lambda own: own.index(max(own, key=len))))
    assert (
        length
        == "The key is the longest choice in 100% of the 150 questions that have one, where chance would give 25%."
    )


@pytest.fixture
def workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.title = "Notes"
    book.active.append([1, 2, "=A1+B1"])
    chart = BarChart()
    chart.add_data(Reference(book.active, 1, 1, 2, 1))
    book.active.add_chart(chart)
    sheet = book.create_sheet("Quiz")
    sheet.append(["Term 2"])
    sheet.merge_cells("A1:K1")
    sheet.append([])
    sheet.append(["question", "A", "B", "C", "D", "answer"])
    sheet["F3"].font = Font(bold=True)
    for question in SAMPLE[:6]:
        sheet.append([question.stem, *question.choices, "ABCD"[question.label]])
    sheet["F5"], sheet["A6"] = "Z", None
    sheet["H4"].fill = sheet["Z4"].fill = PatternFill("solid", fgColor="FFFF00")
    book.save(tmp_path / "bank.xlsx")
    return tmp_path / "bank.xlsx"


@pytest.mark.parametrize(
    ("words", "columns"),
    [
        (["audit"], ["suspicion rank", "key probability", "runner-up", "worth checking because"]),
        (["predict", "--test_file"], ["predicted", "probability", "result", "key probability", "runner-up"]),
    ],
)
def test_a_workbook_comes_back_as_a_copy_with_more_columns(command, tiny, workbook, words, columns):
    outcome = command(*words, workbook, "--model_name_or_path", tiny(), tiny("gpt2"), "--output_file", "out.xlsx")
    assert (outcome.status, outcome.out) == (0, ""), outcome.err
    assert f"Wrote out.xlsx: a copy of {workbook}, whose sheet Quiz has the new columns" in outcome.err
    with ZipFile(workbook) as before, ZipFile("out.xlsx") as after:
        changed = [name for name in before.namelist() if before.read(name) != after.read(name)]
        assert changed == ["xl/worksheets/sheet2.xml", "xl/workbook.xml"]
        assert canonicalize(before.read("xl/workbook.xml")) == canonicalize(after.read("xl/workbook.xml"))
    sheet = openpyxl.load_workbook("out.xlsx")["Quiz"]
    assert (sheet["A1"].value, sheet["G3"].font.b, sheet["Z4"].fill.fgColor.rgb) == ("Term 2", True, "00FFFF00")
    header, good, bad_key, unusable, *_ = ([cell.value for cell in row[6 : 6 + len(columns)]] for row in sheet[3:9])
    assert header == columns
    assert 0 < good[columns.index("key probability")] < 1
    assert good[columns.index("runner-up")] in "ABCD"
    assert bad_key[columns.index("key probability")] is None
    assert "the question is empty" in unusable
    read = [load_questions(file, skip_invalid_rows=True, answer_column="answer") for file in (workbook, "out.xlsx")]
    assert [q.to_dict() for q in read[0]] == [q.to_dict() for q in read[1]]


def test_every_row_is_listed_with_the_most_suspect_first(command, tiny, workbook):
    outcome = command("audit", workbook, "--model_name_or_path", tiny())
    assert sorted(row["id"] for row in outcome.rows) == list("012345")
    assert {reason for row in outcome.rows[:2] for reason in row["reasons"]} == {"no_key", "unusable"}
    assert all(row["error"] for row in outcome.rows[:2])
    probabilities = [row["key_probability"] for row in outcome.rows[2:]]
    assert probabilities == sorted(probabilities)
    assert "the models' own mistakes" in outcome.err


def test_a_file_with_no_keys_and_an_output_over_the_input_are_refused(command, tiny, workbook, tmp_path):
    file = write_questions(tmp_path / "open.jsonl", [replace(question, label=None) for question in SAMPLE[:3]])
    assert "no key to check" in command("audit", file, "--model_name_or_path", tiny()).err
    assert "also an input" in command("audit", workbook, "--output_file", workbook, "--overwrite").err
