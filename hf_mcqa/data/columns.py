"""Which columns hold the question, its choices and its answer, judged by their usual names."""

import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache
from string import ascii_uppercase

from hf_mcqa.data.marks import mark_position
from hf_mcqa.data.options import ReadOptions
from hf_mcqa.errors import DataError

# Names are compared without case, width, spaces or punctuation. Earlier names win.
_STEM = "question questions stem questionstem questiontext 問題文 問題 質問 設問 問 問い sent2 startphrase sentence"
_STEM += " query prompt goal ctx q"
_CONTEXT = "context article passage paragraph story premise sent1 support reading text 本文 文章 文脈"
_CHOICE_LIST = "choices options endings candidates alternatives answerchoices 選択肢"
_ANSWER = "answerkey answer answers anwser correctanswer correct rightanswer correctoption correctchoice label gold"
_ANSWER += " goldlabel answeridx answerindex solution ans key cop target 正解 正答 解答 答え 答 回答 正解番号"
_ID = "id qid questionid exampleid ind idx no number 番号 問題番号"
_CHOICE = re.compile(r"(choice|option|opt|op|ending|answer|ans|sol|alternative|選択肢|)(\d{1,3}|[a-z]|[ア-ト])")
_DISTRACTOR = re.compile(r"(distractor|incorrectanswer|wronganswer|誤答)(s|\d+)")


@dataclass(frozen=True)
class Columns:
    stem: str | None
    context: str | None
    #: One column that holds a list, or one column a choice.
    choices: tuple[str, ...]
    #: What the choices' column names call them: ("A", "B") for option_a, option_b.
    marks: tuple[str, ...]
    #: Whether `choices` holds only the wrong ones, and `answer` the right one's text.
    distractors: bool
    answer: str | None
    id: str | None
    others: tuple[str, ...]


@lru_cache(maxsize=4_096)
def plain_name(name: object) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", str(name)).casefold())


def find_columns(names: tuple[str, ...], options: ReadOptions) -> Columns:
    """Give each column its part, or say which part is missing."""
    flagged = [options.question_column, options.context_column, options.answer_column, options.id_column]
    flagged += (options.choice_columns or "").split(",")
    taken = {plain_name(name) for name in flagged if name}
    free = {plain_name(name): name for name in reversed(names) if plain_name(name) not in taken}

    def named(flag: str, wanted: str) -> str:
        matches = [name for name in names if name == wanted] or [
            n for n in names if plain_name(n) == plain_name(wanted)
        ]
        if not matches:
            raise DataError(f"--{flag} names {wanted!r}, but the columns are: {', '.join(map(str, names))}")
        return matches[0]

    def find(flag: str, usual: str) -> str | None:
        if wanted := getattr(options, flag):
            return named(flag, wanted)
        return next((free.pop(name) for name in usual.split() if name in free), None)

    stem, context = find("question_column", _STEM), find("context_column", _CONTEXT)
    marks: tuple[str, ...] = ()
    distractors = False
    if options.choice_columns:
        choices = tuple(named("choice_columns", name.strip()) for name in options.choice_columns.split(","))
    elif numbered := _numbered_choices(free):
        marks, choices = tuple(numbered), tuple(numbered.values())
    elif listed := find("choice_columns", _CHOICE_LIST):
        choices = (listed,)
    else:
        choices, distractors = tuple(name for key, name in free.items() if _DISTRACTOR.fullmatch(key)), True
    answer, id_column = find("answer_column", _ANSWER), find("id_column", _ID)
    if not (stem or context) or not choices:
        part, flag = ("choices", "--choice_columns") if stem or context else ("question", "--question_column")
        raise DataError(f"found no {part} among the columns {', '.join(map(str, names))}. Name yours with {flag}")
    if plain_name(answer) == "label" and marks[:1] == ("1",):
        marks = ()  # COPA and PIQA number their columns from 1 and their `label` from 0
    others = tuple(name for name in names if name not in (stem, context, answer, id_column, *choices))
    return Columns(stem, context, choices, marks, distractors, answer, id_column, others)


def _numbered_choices(free: dict[str, str]) -> dict[str, str]:
    """The longest series such as choice0, choice1, ... or A, B, C, as {mark: column}."""
    series: dict[tuple[str, bool], dict[str, str]] = {}
    for key, name in free.items():
        if match := _CHOICE.fullmatch(key):
            series.setdefault((match[1], match[2].isdigit()), {})[match[2].upper()] = name
    best: dict[str, str] = {}
    for (prefix, _), columns in series.items():
        marks = sorted(columns, key=mark_position)
        start = mark_position(marks[0])
        run = [mark for step, mark in enumerate(marks) if mark_position(mark) == start + step]
        if start > (1 if marks[0].isdigit() else 0) or len(run) < 2:
            continue
        # A lone X or Y is some other column; an option5 after option3 is a choice that would be lost.
        if len(run) < len(marks) and (prefix or mark_position(marks[len(run)]) == start + len(run) + 1):
            raise DataError(f"a choice's column is missing between {columns[run[-1]]} and {columns[marks[len(run)]]}")
        if len(run) > len(best):
            best = {mark: columns[mark] for mark in run}
    return best


class QuestionTable:
    """The shape of a spreadsheet of questions."""

    expected = "a question and its choices (name yours with --question_column and --choice_columns)"
    quoted = True

    def __init__(self, options: ReadOptions) -> None:
        self.options = options

    def is_header(self, names: list[str]) -> bool:
        try:
            return len(names) > 1 and bool(find_columns(tuple(names), self.options))
        except DataError:
            return False

    def names_without_header(self, rows: list[list[str]]) -> list[str] | None:
        """MMLU's form: the question, the choices, and the answer's letter."""
        width = max(index for index, cell in enumerate(rows[0], 1) if cell)
        letters = list(ascii_uppercase[: max(width - 2, 0)])
        answered = [len(row) >= width and row[width - 1].upper() in letters for row in rows]
        # A first column of ids or topics would pass for the question, so it must read like sentences.
        sentences = sum(bool(re.search(r"\s.*\s|[?？。]|__", row[0])) for row in rows)
        if 2 <= len(letters) == width - 2 and answered[0] and 2 * min(sentences, sum(answered)) > len(rows):
            return ["question", *letters, "answer"]
        return None
