"""A filter or a table sorts only its own columns, so in a copy of a workbook it must take in the new ones."""

from zipfile import ZipFile

import openpyxl
import pytest
from openpyxl.worksheet.table import Table

from tiny import SAMPLE

ADDED = ["predicted", "probability", "result", "key probability", "runner-up"]


@pytest.fixture
def sheet():
    book = openpyxl.Workbook()
    book.active.append(["Notes", "on term 2"])
    book.active.auto_filter.ref = "A1:G1"
    sheet = book.create_sheet("Quiz 2")
    sheet.append(["Term 2"])
    sheet.append(["question", "A", "B", "C", "D", "answer", "remark"])
    for question in SAMPLE[:3]:
        sheet.append([question.stem, *question.choices[:4], "A", "new"])
    return sheet


@pytest.fixture
def answered(command, tiny, tmp_path):
    def answer(sheet):
        sheet.parent.save(tmp_path / "in.xlsx")
        flags = ["--model_name_or_path", tiny(), "--output_file", "out.xlsx"]
        outcome = command("predict", "--test_file", tmp_path / "in.xlsx", *flags)
        assert outcome.status == 0, outcome.err
        return openpyxl.load_workbook("out.xlsx")[sheet.title]

    return answer


@pytest.mark.parametrize(("before", "after"), [("A2:G5", "A2:L5"), ("A2:I5", "A2:L5"), ("A2:Z5", "A2:Z5")])
def test_a_filter_takes_in_the_new_columns(sheet, answered, before, after):
    sheet.auto_filter.ref = before
    assert answered(sheet).auto_filter.ref == after
    with ZipFile("out.xlsx") as copy:
        names = copy.read("xl/workbook.xml").decode()
    assert f"'Quiz 2'!$A$2:${after[3]}$5" in names
    assert "'Sheet'!$A$1:$G$1" in names


def test_a_table_takes_them_in_under_names_that_differ_in_more_than_case(sheet, answered):
    sheet["G2"] = "Result"
    sheet.add_table(Table(displayName="Quiz", ref="A2:G5"))
    copy = answered(sheet)
    table = copy.tables["Quiz"]
    assert table.ref == table.autoFilter.ref == "A2:L5"
    assert table.column_names == [cell.value for cell in copy[2]]
    assert table.column_names[6:] == ["Result", *ADDED[:2], "result 10", *ADDED[3:]]
    assert [column.id for column in table.tableColumns] == list(range(1, 13))


def test_a_table_does_not_swallow_a_column_that_the_user_kept_out_of_it(sheet, answered):
    sheet.add_table(Table(displayName="Quiz", ref="A2:F5"))
    table = answered(sheet).tables["Quiz"]
    assert (table.ref, len(table.tableColumns)) == ("A2:F5", 6)


def test_the_new_columns_show_their_names_even_where_columns_were_hidden(sheet, answered):
    sheet.column_dimensions["A"].width = 60
    sheet.column_dimensions.group("G", "XFD", hidden=True)
    columns = answered(sheet).column_dimensions
    assert columns["A"].width == 60
    assert [(c.min, c.max) for c in columns.values() if c.hidden] == [(7, 7), (13, 16_384)]
    assert all(columns[letter].width > len(name) for letter, name in zip("HIJKL", ADDED, strict=True))
