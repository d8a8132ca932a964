"""A comparison as text, and as a folder of files for a paper."""

import base64
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from hf_mcqa.data.writing import markdown_table, render_template, replacing, write_json, write_table, write_text
from hf_mcqa.errors import SettingsError
from hf_mcqa.study.comparison import TESTS
from hf_mcqa.study.runs import Run

#: The table's columns, and what they mean.
_COLUMNS = {
    "setting": "",
    "runs": "",
    "mean": "Accuracy in percent, over the runs",
    "sd": "Its standard deviation from seed to seed",
    "95% interval": "Where the mean over all seeds probably lies",
    "difference": "Points above the first setting",
    "its interval": "Welch's 95% interval for that",
    "Student": "p, one-sided: is it better, given the spread over seeds?",
    "Welch": "p, two-sided: does it differ, given that spread?",
    "by question": "p, paired over questions: would it differ on others?",
    "by seed": "p, paired over runs with the same seed",
}
_CORRECTION = "Every p has Holm's correction for the number of settings."
_FIGURES = ("scores", "learning_curves")
_FILES = ["report.json", "report.html", "report.csv", "report.tex"]
_FILES += [f"{figure}.{kind}" for figure in _FIGURES for kind in ("png", "pdf")]
_LATEX = {character: f"\\{character}" for character in "&%$#_{}"}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "[": "{[}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
_DISAGREEMENTS_SHOWN, _TEXT_SHOWN = 20, 100


def rows(report: dict[str, Any]) -> list[list[str]]:
    def points(value: Any, sign: str = "") -> str:
        if isinstance(value, list):
            return " to ".join(points(bound, sign) for bound in value)
        return "" if value is None else f"{100 * value:{sign}z.1f}"

    def runs(setting: dict[str, Any]) -> str:
        count, collapsed = len(setting["scores"]), len(setting["collapsed"])
        return f"{count} ({collapsed} collapsed)" if collapsed else str(count)

    body = [
        [
            setting["name"],
            runs(setting),
            *(points(setting.get(name)) for name in ("mean", "sd", "interval")),
            *(points(setting.get(name), "+") for name in ("difference", "difference_interval")),
            *("" if setting.get(test) is None else f"{setting[test]:.2g}" for test in TESTS),
        ]
        for setting in report["settings"]
    ]
    return [list(_COLUMNS), *body]


def background(report: dict[str, Any]) -> list[str]:
    """Sentences on what was compared, and on what."""
    lines = [f"{name.capitalize()}: {value}." for name, value in report["about"].items()]
    lines.append(f"Scored on {report['questions']:,} questions, where chance is {report['chance']:.1%}.")
    for setting in report["settings"]:
        if setting.get("changes"):
            changes = ", ".join(f"{name} {value}".strip() for name, value in setting["changes"].items())
            lines.append(f"{setting['name']} has: {changes}.")
    return lines + [f"Failed: {failure}" for failure in report["failures"]]


def as_text(report: dict[str, Any]) -> str:
    legend = [*(f"{name}: {meaning}" for name, meaning in _COLUMNS.items() if meaning), _CORRECTION]
    parts = [
        report["conclusion"],
        "\n".join(background(report)),
        markdown_table(rows(report)).rstrip(),
        "\n".join(legend),
    ]
    return "\n\n".join([*parts, *_disagreements(report)]) + "\n"


def _disagreements(report: dict[str, Any]) -> Iterator[str]:
    if listed := report.get("disagreements"):
        more = f" The first {_DISAGREEMENTS_SHOWN} follow; --json gives all." * (len(listed) > _DISAGREEMENTS_SHOWN)
        yield f"They answer {len(listed):,} questions differently.{more}"
        table = [["id", "question", "key", *(setting["name"] for setting in report["settings"])]]
        for row in listed[:_DISAGREEMENTS_SHOWN]:
            cells = [row["id"], row["question"], row["key"] or "", *row["answers"]]
            table.append([" ".join(cell.split())[:_TEXT_SHOWN] for cell in cells])
        yield markdown_table(table).rstrip()


def as_latex(report: dict[str, Any]) -> str:
    """A `tabular` for the booktabs package."""
    header, *body = (" & ".join(cell.translate(str.maketrans(_LATEX)) for cell in row) + r" \\" for row in rows(report))
    start = rf"\begin{{tabular}}{{l{'r' * (len(_COLUMNS) - 1)}}}"
    return "\n".join([start, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])


def check_report_files(folder: Path) -> None:
    """Refuse a folder in which the report would replace anything but an earlier report."""
    try:
        earlier = dict(json.loads((folder / "report.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        earlier = {}
    is_ours = {"format", "settings", "conclusion"} <= earlier.keys()
    own = earlier.get("files", _FILES[:2]) if is_ours else []  # 0.1.0 wrote only those two
    for name in _FILES:
        if (folder / name).exists() and name not in own:
            raise SettingsError(f"{folder / name} is not a study's report. Move it, or choose another --output_dir.")


def write_report(folder: Path, report: dict[str, Any], groups: Mapping[str, list[Run]]) -> None:
    from hf_mcqa.study.figures import curves_figure, scores_figure  # matplotlib is slow to import

    write_json(folder / "report.json", report | {"files": _FILES})
    write_table(folder / "report.csv", _plain_rows(report))
    write_text(folder / "report.tex", as_latex(report))
    pictures = {}
    for name, figure in zip(_FIGURES, (scores_figure(report), curves_figure(groups)), strict=True):
        for kind in ("png", "pdf"):
            with replacing(folder / f"{name}.{kind}") as scratch:
                figure.savefig(scratch, dpi=150)
        pictures[name] = base64.b64encode((folder / f"{name}.png").read_bytes()).decode()
    parts = {"rows": rows(report), "background": background(report), "columns": _COLUMNS, "correction": _CORRECTION}
    page = render_template(
        Path(__file__).with_name("report.html"), conclusion=report["conclusion"], **parts, **pictures
    )
    write_text(folder / "report.html", page)


def _plain_rows(report: dict[str, Any]) -> Iterator[list[Any]]:
    """The table with one unrounded number in each cell, for another program."""
    yield ["setting", "runs", "mean", "sd", "low", "high", "difference", "difference_low", "difference_high", *TESTS]
    for setting in report["settings"]:
        interval, of_difference = (setting.get(name) or [None, None] for name in ("interval", "difference_interval"))
        figures = [setting.get("mean"), setting.get("sd"), *interval, setting.get("difference"), *of_difference]
        yield [setting["name"], len(setting["scores"]), *figures, *map(setting.get, TESTS)]
