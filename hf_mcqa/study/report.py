"""A comparison as a table, as JSON and as a page."""

import base64
import io
import json
from pathlib import Path
from typing import Any

from hf_mcqa.data.writing import markdown_table, render_template, write_json, write_text
from hf_mcqa.errors import SettingsError
from hf_mcqa.study.comparison import TESTS

_HEADER = ["setting", "runs", "mean", "sd", "95% interval", "difference", "95% interval", "Student", "Welch", "paired"]
_LEGEND = "Accuracy (%) on {:,} questions. Student's p is one-sided, the others two-sided; all have Holm's correction."


def rows(report: dict[str, Any]) -> list[list[str]]:
    def points(value: Any, sign: str = "") -> str:
        if isinstance(value, list):
            return " to ".join(points(bound, sign) for bound in value)
        return "" if value is None else f"{100 * value:{sign}.1f}"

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
    return [_HEADER, *body]


def as_text(report: dict[str, Any]) -> str:
    failures = "".join(f"Failed: {failure}\n" for failure in report["failures"])
    return (
        f"{markdown_table(rows(report))}\n{_LEGEND.format(report['questions'])}\n{failures}\n{report['conclusion']}\n"
    )


def check_report_files(folder: Path) -> None:
    """Refuse a folder in which the report would replace anything but an earlier report."""
    try:
        is_ours = {"format", "settings", "conclusion"} <= set(json.loads((folder / "report.json").read_bytes()))
    except (OSError, ValueError, TypeError):
        is_ours = False
    for file in (folder / "report.json", folder / "report.html"):
        if file.exists() and not is_ours:
            raise SettingsError(f"{file} is not a study's report. Move it, or choose another --output_dir.")


def write_report(folder: Path, report: dict[str, Any]) -> None:
    write_json(folder / "report.json", report)
    parts = {"rows": rows(report), "legend": _LEGEND.format(report["questions"]), "plot": _plot(report["settings"])}
    write_text(folder / "report.html", render_template(Path(__file__).with_name("report.html"), **report, **parts))


def _plot(settings: list[dict[str, Any]]) -> str:
    """Each run with its setting's interval, and each difference with its own, as a base64 SVG."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 1.2 + 0.45 * len(settings)), layout="constrained")
    scores, differences = figure.subplots(1, 2, sharey=True)
    for row, setting in enumerate(settings):
        scores.plot([100 * s for s in setting["scores"]], [row] * len(setting["scores"]), "o", color="C0", alpha=0.4)
        for axes, centre, interval in (
            (scores, "mean", "interval"),
            (differences, "difference", "difference_interval"),
        ):
            if centre in setting:
                margin = setting[interval] and 100 * (setting[interval][1] - setting[centre])
                axes.errorbar(100 * setting[centre], row, xerr=margin, fmt="D", color="black", capsize=4)
    scores.set_yticks(range(len(settings)), [setting["name"] for setting in settings], parse_math=False)
    scores.set(xlabel="accuracy (%)", ylim=(len(settings) - 0.5, -0.5))
    differences.axvline(0, color="grey", linewidth=1)
    differences.set_xlabel("difference from the baseline (points)")
    image = io.BytesIO()
    figure.savefig(image, format="svg")
    return base64.b64encode(image.getvalue()).decode()
