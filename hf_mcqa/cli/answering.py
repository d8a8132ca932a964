"""The commands that answer questions with a model: evaluate, predict, audit and explain."""

from argparse import Namespace
from collections.abc import Iterator

from hf_mcqa.cli.parser import Parser
from hf_mcqa.data.writing import json_line
from hf_mcqa.inference import run_evaluate, run_predict
from hf_mcqa.inference.options import PredictOptions


def _add_models(parser: Parser, use: str = "Several are averaged. Default: one that suits the questions.") -> None:
    parser.add_options(PredictOptions)
    help = f"A run's folder or a Hub name. {use}"
    parser.add_argument("--model_name_or_path", dest="models", nargs="+", metavar="MODEL", help=help)


def evaluate_flags(parser: Parser) -> None:
    parser.add_argument("--validation_file", required=True, metavar="FILE", help="Labelled questions.")
    _add_models(parser)


def evaluate(flags: Namespace) -> Iterator[str]:
    yield json_line(run_evaluate(flags.models, flags.validation_file, PredictOptions.pick(flags)))


def predict_flags(parser: Parser) -> None:
    parser.add_argument("--test_file", required=True, metavar="FILE", help="Questions; labels are optional.")
    parser.add_output_file("Write here: .jsonl, or .csv, .tsv or .xlsx with your own columns kept.")
    parser.add_output_format()
    parser.add_argument("--with_scores", action="store_true", help="Also give each choice's score before the softmax.")
    _add_models(parser)


def predict(flags: Namespace) -> Iterator[str]:
    output = flags.output_file, flags.output_format, flags.overwrite
    options = PredictOptions.pick(flags)
    for answer in run_predict(flags.models, flags.test_file, options, *output, with_scores=flags.with_scores):
        yield json_line(answer.to_dict(flags.with_scores))


def audit_flags(parser: Parser) -> None:
    parser.add_argument("file", metavar="FILE", help="Questions with their keys.")
    parser.add_output_file("Write here: .jsonl, or .csv, .tsv or .xlsx with your own columns kept.")
    _add_models(parser, "Each gives an opinion. Default: a masked LM and a decoder for the questions' language.")


def audit(flags: Namespace) -> Iterator[str]:
    from hf_mcqa.audit import run_audit

    result = run_audit(flags.file, flags.models, PredictOptions.pick(flags), flags.output_file, flags.overwrite)
    return (json_line(finding.to_dict()) for finding in ([] if flags.output_file else result.findings))


def explain_flags(parser: Parser) -> None:
    parser.add_argument("--test_file", required=True, metavar="FILE", help="Questions; labels are optional.")
    parser.add_output_file("The .html page to write.", required=True)
    parser.add_argument("--group_by", nargs="+", default=(), metavar="COLUMN", help="Also give accuracy by these.")
    parser.add_argument("--max_questions", type=int, default=500, metavar="N", help="Questions to show. Default: 500.")
    parser.add_options(PredictOptions)


def explain(flags: Namespace) -> Iterator[str]:
    from hf_mcqa.explain import run_explain

    options = PredictOptions.pick(flags)
    run_explain(None, flags.test_file, flags.output_file, options, flags.group_by, flags.max_questions, flags.overwrite)
    return iter(())
