"""`hf-mcqa pet`: members label the pool, and one ordinary classifier learns from them."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from hf_mcqa.data import Question, QuestionSet
from hf_mcqa.data.store import fingerprint
from hf_mcqa.data.writing import write_json_lines, write_table
from hf_mcqa.errors import SettingsError
from hf_mcqa.modeling.task import Task
from hf_mcqa.pet import report
from hf_mcqa.pet.data import load_pet_data
from hf_mcqa.pet.generations import generation_sizes, train_generations
from hf_mcqa.pet.members import Members, member_settings
from hf_mcqa.pet.options import PetOptions
from hf_mcqa.pet.task_file import TaskFile, load_task
from hf_mcqa.runs.answers import Answer, read_predictions, softmax
from hf_mcqa.runs.folder import Workplace
from hf_mcqa.runs.metrics import score_task
from hf_mcqa.tasks.defaults import model_to_train
from hf_mcqa.training.arguments import MultipleChoiceArguments
from hf_mcqa.training.data import RunData
from hf_mcqa.training.outputs import train_and_score
from hf_mcqa.training.pretraining import run_pretraining
from hf_mcqa.training.run import RunResult, run_in_folder
from hf_mcqa.training.trainer import MultipleChoiceTrainer
from hf_mcqa.training.unsupported import check_evaluation

logger = logging.getLogger(__name__)

# With fewer steps, a new head falls far short of the ensemble that it learns from.
_FEWEST_DISTILLED_STEPS, _FEWEST_SUPERVISED_STEPS = 125, 50
_PRETRAINING_LENGTH = 128
_NOT_FOR_PRETRAINING = """unlabeled_file validation_file test_file max_train_samples learning_rate
resume_from_checkpoint early_stopping_patience prompt pooling question_prefix choice_prefix""".split()


def run_pet(args: MultipleChoiceArguments, options: PetOptions) -> RunResult:
    """`args` name the model and the files, and train the final classifier. VAT and LoRA also apply to the members, and
    `mlm_alpha` to them alone."""
    if options.task is None:
        raise SettingsError("Name a task with --task.")
    if args.resume_from_checkpoint and options.method == "patterns":
        raise SettingsError("--method patterns trains nothing, so it takes no --resume_from_checkpoint.")
    if args.world_size > 1 or args.index or args.dataset_name:
        raise SettingsError("PET runs as one process on files: drop accelerate launch, --index and --dataset_name.")
    task = load_task(options.task, options.pattern_indices)
    if options.centre_logits is None:
        options = replace(options, centre_logits=task.balanced and bool(args.unlabeled_file))
    if options.centre_logits and task.form is None:
        raise SettingsError("--centre_logits needs classes; the choices of questions are none.")
    data = load_pet_data(task, args, options)
    known = data.unlabeled or data.train or data.validation or ()
    args = args.changed(model_name_or_path=args.model_name_or_path or model_to_train(known, args.options))
    identity = data.identity | asdict(options) | {"task": fingerprint([asdict(task)])}
    check_evaluation(args, [""] if data.validation else [], Task.metric_names)
    return run_in_folder(args, identity, lambda args, place: _work(place, task, data, args, options))


def _work(
    place: Workplace, task: TaskFile, data: RunData, args: MultipleChoiceArguments, options: PetOptions
) -> dict[str, Any]:
    labelled, pool, validation = data.train or (), data.unlabeled or (), data.validation or ()
    chosen = sorted(np.random.default_rng(0).permutation(len(validation))[: options.report_samples].tolist())
    sample = [validation[index] for index in chosen]
    sizes = generation_sizes(options, len(labelled), len(pool), len(task.form.labels) if task.form else 2)
    store = place.destination / "members"
    members = None if options.method == "supervised" else Members(args, options, pool, store)
    if members:
        for prompt in task.prompts:  # mistakes in the task show now, not after the first member
            members.task(prompt).check(pool or labelled or sample, members.tokenize)
    logger.info("%s", _plan(task, data, options, sizes, members))
    write_json_lines(place.outputs / "labelled_examples.jsonl", (question.to_dict() for question in labelled))
    if options.pretrain_steps:
        args = args.changed(model_name_or_path=_pretrain(pool, args, options.pretrain_steps, store))
        members = members and Members(args, options, pool, store)

    rows: list[report.Row] = []
    metrics: dict[str, Any] = {}
    training: Sequence[Question] = labelled
    if members:
        generations = train_generations(task, members, labelled, sample, sizes, args.seed)
        rows = report.ablations(task, sample, generations) if sample else []
        if pool:
            logits = generations[-1].logits("pool", options.ensemble == "weighted", bool(options.centre_logits))
            _write_pool(place, task, pool, logits)
            training = _soft_labelled(pool, logits, options.soft_label_temperature)
    if options.method != "patterns":
        metrics = _train_classifier(place, task, replace(data, train=training), args, options)
        if validation:
            predictions = np.array([row["prediction"] for row in read_predictions(place.outputs, "eval")])
            metrics |= {f"eval_{name}": value for name, value in score_task(validation, predictions, task.form).items()}
            rows.append(report.ablation(task, sample, "result", report.CLASSIFIER, predictions[chosen]))
    if rows:
        report.write_report(place.outputs, task, rows, len(sample))
    return metrics | {"labelled_samples": len(labelled), "unlabeled_samples": len(pool), "ablations": rows}


def _train_classifier(
    place: Workplace, task: TaskFile, data: RunData, args: MultipleChoiceArguments, options: PetOptions
) -> dict[str, Any]:
    is_distilled = options.method != "supervised"
    fewest = _FEWEST_DISTILLED_STEPS if is_distilled else _FEWEST_SUPERVISED_STEPS
    steps = args.num_train_epochs * len(data.train or ()) / (args.train_batch_size * args.gradient_accumulation_steps)
    args = args.changed(
        layout="text" if task.form else args.layout,
        temperature=options.soft_label_temperature if is_distilled else 1.0,
        max_steps=fewest if args.max_steps < 0 and steps < fewest else args.max_steps,
        max_seq_length=args.max_seq_length or Members.MAX_LENGTH,
        mlm_alpha=0.0,
    )
    unlabeled = data.unlabeled if args.options.uses_vat and not is_distilled else None
    trainer = MultipleChoiceTrainer(
        args=args, train_dataset=data.train, eval_dataset=data.validation or None, unlabeled_dataset=unlabeled or None
    )
    if task.form:
        trainer.model.notes["form"] = asdict(task.form)
    return train_and_score(trainer, place, data, judged=False)


def _soft_labelled(pool: Sequence[Question], logits: np.ndarray, temperature: float) -> QuestionSet:
    rows = zip(pool, softmax(logits / temperature), strict=True)
    return QuestionSet(replace(question, soft_label=row[: len(question.choices)].tolist()) for question, row in rows)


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


def _write_pool(place: Workplace, task: TaskFile, pool: Sequence[Question], logits: np.ndarray) -> None:
    names = list(pool[0].columns) if task.form else ["context", "question"]
    rows: list[list[Any]] = [["id", *names, "predicted", "probability"]]
    for question, scores in zip(pool, logits, strict=True):
        answer = Answer.from_scores(question, scores)
        texts = question.columns.values() if task.form else (question.context, question.stem)
        rows.append([question.id, *texts, answer.choice, round(max(answer.probabilities), 4)])
    write_table(place.outputs / "unlabeled_predictions.csv", rows)


def _plan(task: TaskFile, data: RunData, options: PetOptions, sizes: list[int], members: Members | None) -> str:
    counts = (len(part or ()) for part in (data.train, data.unlabeled, data.validation))
    steps = [f"pretrain on the pool for {options.pretrain_steps} steps"] if options.pretrain_steps else []
    if members:
        steps.append(f"score {len(task.prompts)} untrained patterns")
        count = len(task.prompts) * options.repetitions
        steps += [f"train {count} members on {size:,} examples, {members.steps(size)} steps each" for size in sizes]
    if options.method != "patterns":
        steps.append(f"train the classifier on {'their labels for the pool' if members else 'the labelled examples'}")
    heading = "Plan, with {:,} labelled, {:,} unlabelled and {:,} validation examples:".format(*counts)
    return "\n".join([heading, *(f"  {number}. {step}" for number, step in enumerate(steps, 1))])
