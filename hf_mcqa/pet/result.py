"""PET's last step: one model learns the labelled examples, and the committee's answers to the pool."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from hf_mcqa.batching.tokens import TextTokenizer
from hf_mcqa.data import Question, QuestionSet
from hf_mcqa.modeling.model import ChoiceModel
from hf_mcqa.pet.committee import Committee
from hf_mcqa.pet.members import Members
from hf_mcqa.pet.task_file import TaskFile
from hf_mcqa.runs.checkpoints import last_written
from hf_mcqa.runs.folder import Workplace
from hf_mcqa.runs.model_folder import find_saved_settings, has_first_recipe
from hf_mcqa.tasks.building import load_for, open_source
from hf_mcqa.tasks.centroids import CentroidTask
from hf_mcqa.tasks.pattern import PatternTask
from hf_mcqa.tasks.text import TextTask
from hf_mcqa.training.arguments import MultipleChoiceArguments
from hf_mcqa.training.data import RunData
from hf_mcqa.training.outputs import train_and_score
from hf_mcqa.training.teaching import lack_labels, with_soft_labels
from hf_mcqa.training.trainer import MultipleChoiceTrainer

logger = logging.getLogger(__name__)

# With fewer steps, a model falls far short of the ensemble that it learns from.
_FEWEST_DISTILLED_STEPS, _FEWEST_SUPERVISED_STEPS = 125, 50


def train_result(
    place: Workplace, task: TaskFile, data: RunData, args: MultipleChoiceArguments, committee: Committee | None
) -> dict[str, Any]:
    """With no `committee`, an ordinary head learns the labelled examples alone."""
    begun = last_written(place.checkpoints) or place.start
    is_first_recipe = bool(begun) and has_first_recipe(find_saved_settings(str(begun)))
    training: Sequence[Question] = data.train or ()
    temperature, pool = 1.0, data.unlabeled
    if committee and pool:
        temperature = committee.options.soft_label_temperature
        taught = with_soft_labels(pool, committee.logits("pool"), temperature)
        others = taught.select(lack_labels(pool, training))
        training, pool = taught if is_first_recipe else QuestionSet(chain(training, others)), None

    fewest = _FEWEST_DISTILLED_STEPS if committee and data.unlabeled else _FEWEST_SUPERVISED_STEPS
    steps = args.num_train_epochs * len(training) / (args.train_batch_size * args.gradient_accumulation_steps)
    args = args.changed(
        temperature=temperature,
        max_steps=fewest if args.max_steps < 0 and steps < fewest else args.max_steps,
        max_seq_length=args.max_seq_length or Members.MAX_LENGTH,
        mlm_alpha=0.0,
    )
    model = None
    if task.form and committee and args.layout in (None, PatternTask.name, CentroidTask.name) and not is_first_recipe:
        model = _starting_model(committee, args)
    elif task.form:
        args = args.changed(layout=TextTask.name)
    trainer = MultipleChoiceTrainer(
        model,
        args,
        train_dataset=training,
        eval_dataset=data.validation or None,
        unlabeled_dataset=pool if pool and args.options.uses_vat else None,
    )
    if task.form:
        trainer.model.notes["form"] = task.form.to_dict()
    return train_and_score(trainer, place, replace(data, train=training), judged=False)


def _starting_model(committee: Committee, args: MultipleChoiceArguments) -> ChoiceModel:
    """One of the kind that is named, or that is most like the committee. A new head would have to learn all that it
    already knows."""
    wants_centroids = args.layout == CentroidTask.name if args.layout else committee.is_like_its_centroids()
    if committee.centroids and wants_centroids:
        sums = committee.refinement.sums if committee.refinement else committee.centroids.sums()
        return committee.centroids.as_model(sums)
    source = open_source(args.model_name_or_path, args.options)
    task = PatternTask.of(committee.best_prompt(), TextTokenizer(source.tokenizer()), args.max_seq_length)
    return load_for(task, source, args.options)
