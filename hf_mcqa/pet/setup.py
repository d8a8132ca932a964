"""What a PET run's flags leave open: its task, its models and whether its logits are centred."""

import logging
from dataclasses import replace
from typing import Any, NamedTuple

from hf_mcqa.batching.tokens import TextTokenizer
from hf_mcqa.data.form_guessing import read_as_records_if_need_be
from hf_mcqa.errors import SettingsError
from hf_mcqa.pet.data import PetData, load_pet_data
from hf_mcqa.pet.guessing import guess_settings
from hf_mcqa.pet.options import NO_SENTENCE_MODEL, PetOptions
from hf_mcqa.pet.task_file import TaskFile, load_task, task_from
from hf_mcqa.tasks.building import open_source
from hf_mcqa.tasks.centroids import CentroidTask
from hf_mcqa.tasks.defaults import SENTENCE_MODELS, are_japanese, masked_lm_for
from hf_mcqa.training.arguments import MultipleChoiceArguments

logger = logging.getLogger(__name__)

_SAMPLED_TEXTS = 100


class Setup(NamedTuple):
    task: TaskFile
    #: What its task file would say, if it was guessed.
    guessed: dict[str, Any] | None
    data: PetData
    args: MultipleChoiceArguments
    options: PetOptions


def set_up(args: MultipleChoiceArguments, options: PetOptions) -> Setup:
    _check_flags(args, options)
    task = load_task(options.task, options.pattern_indices) if options.task else None
    if task:
        form = task.form
    elif files := args.options.train_files or list(filter(None, [args.validation_file])):
        form = read_as_records_if_need_be(files, args.options)
    else:
        raise SettingsError("Name a --train_file with some labels, or a --task.")
    data = load_pet_data(form, args, options)
    sets = data.sets
    texts = [q.context + q.stem for q in (sets.unlabeled or sets.train or sets.validation or [])[:_SAMPLED_TEXTS]]
    args = args.changed(model_name_or_path=args.model_name_or_path or masked_lm_for(texts))

    guessed, sentence_model = None, options.sentence_model
    if task is None and form:
        tokenize = TextTokenizer(open_source(args.model_name_or_path, args.options).tokenizer())
        guessed = guess_settings(form, are_japanese(texts), tokenize)
        task = task_from(guessed, options.pattern_indices)
        sentence_model = sentence_model or SENTENCE_MODELS[are_japanese(texts)]
    task = task or load_task("choices", options.pattern_indices)
    options = replace(
        options,
        sentence_model=None if sentence_model == NO_SENTENCE_MODEL else sentence_model,
        centre_logits=task.balanced and bool(sets.unlabeled)
        if options.centre_logits is None
        else options.centre_logits,
    )
    if task.form is None and (options.centre_logits or options.sentence_model):
        raise SettingsError("--centre_logits and --sentence_model need classes; the choices of questions are none.")
    if args.layout == CentroidTask.name and not options.sentence_model:
        raise SettingsError("--layout centroids needs a --sentence_model.")
    return Setup(task, guessed, data, args, options)


def _check_flags(args: MultipleChoiceArguments, options: PetOptions) -> None:
    if args.resume_from_checkpoint and options.method == "patterns":
        raise SettingsError("--method patterns trains nothing, so it takes no --resume_from_checkpoint.")
    if args.world_size > 1 or args.index or args.dataset_name:
        raise SettingsError("PET runs as one process on files: drop accelerate launch, --index and --dataset_name.")
    if args.teacher:
        raise SettingsError("PET's members are its teachers. Drop --teacher, or use `hf-mcqa train`.")
