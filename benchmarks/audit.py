"""How many keys that were changed at random does `audit` rank near its top?"""

import random
from argparse import Namespace
from dataclasses import replace

from hf_mcqa import Question, load_questions
from hf_mcqa.audit.findings import Scores, find_faults
from hf_mcqa.audit.run import opinions_on
from hf_mcqa.data.writing import markdown_table
from hf_mcqa.inference import PredictOptions
from hf_mcqa.tasks.defaults import unlike_models

_CHANGED, _READ = 0.05, 0.07


def _found(questions: list[Question], opinions: list[Scores], seed: int) -> float:
    rng, spoiled = random.Random(seed), list(questions)
    changed = set(rng.sample(range(len(questions)), round(_CHANGED * len(questions))))
    for index in sorted(changed):
        question = questions[index]
        wrong = [choice for choice, text in enumerate(question.choices) if text != question.answer]
        spoiled[index] = replace(question, label=rng.choice(wrong))
    findings = find_faults(spoiled, opinions)
    order = sorted(range(len(findings)), key=lambda index: findings[index].order)
    return len(changed.intersection(order[: round(_READ * len(order))])) / len(changed)


def report(questions: list[Question], opinions: dict[str, Scores], rounds: int) -> str:
    panels = {name: [scores] for name, scores in opinions.items()} | {"Both: the default": list(opinions.values())}
    rows = [
        [name, ", ".join(f"{100 * _found(questions, panel, seed):.1f}" for seed in range(rounds))]
        for name, panel in panels.items()
    ]
    return markdown_table([["", f"Changed keys (%) in the first {_READ:.0%}, by round"], *rows])


def main(setup: Namespace) -> None:
    """The models never see a key, so they answer once for all rounds."""
    questions = load_questions(setup.data, labels="required")
    models = unlike_models(questions)
    opinions = opinions_on(questions, models, PredictOptions(dtype=setup.dtype))
    print(report(list(questions), dict(zip(models, opinions, strict=True)), setup.rounds))
