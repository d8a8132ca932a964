"""`hf-mcqa pet`: members label the pool, and one model learns from them."""

import logging
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from hf_mcqa.data import Question
from hf_mcqa.data.store import fingerprint
from hf_mcqa.data.writing import write_json_lines, write_text
from hf_mcqa.modeling.task import Task
from hf_mcqa.pet import checks, report
from hf_mcqa.pet.centroids import Centroids
from hf_mcqa.pet.committee import Committee
from hf_mcqa.pet.generations import generation_sizes, score_untrained, train_generations
from hf_mcqa.pet.members import Members, member_settings
from hf_mcqa.pet.options import PetOptions
from hf_mcqa.pet.pool_sheet import write_pool_sheet
from hf_mcqa.pet.result import train_result
from hf_mcqa.pet.setup import Setup, set_up
from hf_mcqa.runs.answers import read_predictions
from hf_mcqa.runs.folder import Workplace
from hf_mcqa.runs.metrics import score_task
from hf_mcqa.training.arguments import MultipleChoiceArguments
from hf_mcqa.training.pretraining import run_pretraining
from hf_mcqa.training.run import RunResult, run_in_folder
from hf_mcqa.training.unsupported import check_evaluation

logger = logging.getLogger(__name__)

_PRETRAINING_LENGTH = 128
_NOT_FOR_PRETRAINING = """unlabeled_file validation_file test_file max_train_samples learning_rate
resume_from_checkpoint early_stopping_patience prompt pooling question_prefix choice_prefix""".split()


def run_pet(args: MultipleChoiceArguments, options: PetOptions | None = None) -> RunResult:
    """`args` name the model and the files, and train the final model. VAT and LoRA also apply to the members, and
    `mlm_alpha` to them alone."""
    setup = set_up(args, options or PetOptions())
    data = setup.data.sets
    identity = data.identity | asdict(setup.options) | {"task": setup.task.digest}
    check_evaluation(setup.args, [""] if data.validation else [], Task.metric_names)
    return run_in_folder(setup.args, identity, lambda args, place: _work(place, setup._replace(args=args)))


def _work(place: Workplace, setup: Setup) -> dict[str, Any]:
    task, guessed, (data, first_number), args, options = setup
    labelled, pool, validation = data.train or (), data.unlabeled or (), data.validation or ()
    chosen = sorted(np.random.default_rng(0).permutation(len(validation))[: options.report_samples].tolist())
    sample = [validation[index] for index in chosen]
    sizes = generation_sizes(options, len(labelled), len(pool), len(task.form.labels) if task.form else 2)
    store = place.destination / "members"
    members = None if options.method == "supervised" else Members(args, options, pool, store)
    if members:
        for prompt in task.prompts:  # mistakes in the task show now, not after the first member
            members.task(prompt).check(pool or labelled or sample, members.tokenize)
    if task.form:
        logger.info("%s", checks.describe_labels(task, first_number))
    logger.info("%s", _plan(setup, sizes, members))
    write_json_lines(place.outputs / "labelled_examples.jsonl", (question.to_dict() for question in labelled))
    if guessed:
        write_text(place.outputs / "guessed_task.yaml", yaml.safe_dump(guessed, allow_unicode=True, sort_keys=False))
    if options.pretrain_steps:
        args = args.changed(model_name_or_path=_pretrain(pool, args, options.pretrain_steps, store))
        members = members and Members(args, options, pool, store)

    committee = _convene(setup, members, sample, sizes) if members else None
    rows = report.ablations(task, sample, committee) if committee and sample else []
    metrics: dict[str, Any] = {}
    if committee and pool:
        logits = committee.logits("pool")
        files = [args.unlabeled_file] if args.unlabeled_file else args.options.train_files
        write_pool_sheet(place.outputs / "unlabeled_predictions.csv", files, args.options, task.form, pool, logits)
        if task.form:
            checks.warn_of_lopsided_answers(task.form.labels, committee.labels, logits.argmax(-1))
    if options.method != "patterns":
        metrics = train_result(place, task, data, args, committee)
        if validation:
            predictions = np.array([row["prediction"] for row in read_predictions(place.outputs, "eval")])
            metrics |= {f"eval_{name}": value for name, value in score_task(validation, predictions, task.form).items()}
            rows.append(report.ablation(task, sample, "result", report.CLASSIFIER, predictions[chosen]))
    if committee and labelled and not validation:
        metrics |= checks.estimate(committee.labels, committee.unseen_predictions())
    if rows:
        report.write_report(place.outputs, task, rows, len(sample))
    return metrics | {"labelled_samples": len(labelled), "unlabeled_samples": len(pool), "ablations": rows}


def _convene(setup: Setup, members: Members, sample: Sequence[Question], sizes: list[int]) -> Committee:
    """Score the untrained patterns, and if they do not contradict the labels, train the members."""
    task, _, (data, first_number), args, options = setup
    labelled = data.train or ()
    labels = np.array([question.label for question in labelled], dtype=int)
    untrained = score_untrained(task, members, labelled, sample, labels_pool=not (labelled and sizes))
    centroids = None
    if task.form and first_number is not None and not task.form.says_how_labels_are_numbered:
        name, examples = max(("labelled", labelled), ("validation", sample), key=lambda pair: len(pair[1]))
        logits = untrained.logits(name, weighted=False, centred=False)
        checks.check_numbering(task.form.labels, first_number, np.array([q.label for q in examples]), logits)
    if task.form and options.sentence_model:
        sets = {"labelled": labelled, "pool": members.pool, "validation": sample}
        centroids = Centroids.of(options.sentence_model, task.form.labels, sets, args.device)
    generations = train_generations(task, members, untrained, labelled, sample, sizes, args.seed)
    committee = Committee(generations, centroids, labels, options)
    if centroids:
        logger.info(
            "The centroids of %s get %.0f%% of the say.", options.sentence_model, 100 * committee.centroid_share
        )
    return committee


def _pretrain(pool: Sequence[Question], args: MultipleChoiceArguments, steps: int, store: Path) -> str:
    lines = [line for question in pool for line in (question.context, question.stem, "")]
    args = args.changed(
        **dict.fromkeys(_NOT_FOR_PRETRAINING),
        vat_eps=0.0,
        overwrite=False,
        push_to_hub=False,
        max_steps=steps,
        max_seq_length=args.max_seq_length or _PRETRAINING_LENGTH,
    )
    folder = str(store / f"pretrained-{fingerprint([member_settings(args), *lines])}")
    return str(run_pretraining(args.changed(output_dir=folder), lines, reuse_finished=True).output_dir)


def _plan(setup: Setup, sizes: list[int], members: Members | None) -> str:
    task, _, (data, _), _, options = setup
    counts = (len(part or ()) for part in (data.train, data.unlabeled, data.validation))
    steps = [f"pretrain on the pool for {options.pretrain_steps} steps"] if options.pretrain_steps else []
    if members:
        steps.append(f"score {len(task.prompts)} untrained patterns")
        steps += [f"find each label's centroid with {options.sentence_model}"] if options.sentence_model else []
        count = len(task.prompts) * options.repetitions
        steps += [f"train {count} members on {size:,} examples, {members.steps(size)} steps each" for size in sizes]
    if options.method != "patterns":
        taught = " and their answers to the pool" if members and data.unlabeled else ""
        steps.append(f"train the final model on the labelled examples{taught}")
    heading = "Plan, with {:,} labelled, {:,} unlabelled and {:,} validation examples:".format(*counts)
    return "\n".join([heading, *(f"  {number}. {step}" for number, step in enumerate(steps, 1))])
