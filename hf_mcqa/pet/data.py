"""The labelled examples, the unlabelled pool and the validation set of a PET run."""

from dataclasses import replace

import numpy as np

from hf_mcqa.data import QuestionSet, load_questions
from hf_mcqa.data.loading import Labels, load_files
from hf_mcqa.data.splits import digests, report_overlap, without_held_out
from hf_mcqa.errors import SettingsError
from hf_mcqa.pet.options import PetOptions
from hf_mcqa.pet.selection import draw_evenly
from hf_mcqa.pet.task_file import TaskFile
from hf_mcqa.training.arguments import MultipleChoiceArguments
from hf_mcqa.training.data import RunData

_POOL_PER_LABEL = {"cpu": 250, "accelerator": 2_500}


def load_pet_data(task: TaskFile, args: MultipleChoiceArguments, options: PetOptions) -> RunData:
    method = options.method
    has_labels = bool(args.train_file) and options.num_labeled != 0
    if not has_labels and (method in ("supervised", "pet") or options.num_labeled):
        raise SettingsError(f"--method {method} needs labels: name a --train_file. With none, use --method ipet.")
    if not args.unlabeled_file and (method in ("pet", "ipet") or options.pretrain_steps or options.centre_logits):
        raise SettingsError("These settings need unlabelled examples. Name them with --unlabeled_file.")
    if method == "patterns" and not (args.validation_file or args.unlabeled_file):
        raise SettingsError("--method patterns needs a --validation_file to score, or an --unlabeled_file to label.")

    in_turn = args.options.for_each_file()
    for_training = next(in_turn) if args.train_file else args.options

    def load(path: str | None, labels: Labels) -> QuestionSet:
        return load_questions(path, next(in_turn), labels=labels, form=task.form) if path else QuestionSet(())

    rng = np.random.default_rng(args.seed if args.data_seed is None else args.data_seed)
    files = args.options.train_files if has_labels else []
    labelled = load_files(files, for_training, "required", task.form)[: args.max_train_samples]
    if options.num_labeled:
        if options.num_labeled > len(labelled):
            raise SettingsError(f"--num_labeled is {options.num_labeled}, but {args.train_file} has {len(labelled)}.")
        classes = labelled.labels if task.form else [0] * len(labelled)
        labelled = labelled.select(draw_evenly(classes, options.num_labeled, rng))
    validation = load(args.validation_file, "required")[: args.max_eval_samples]
    test = load(args.test_file, "optional")
    for name, held_out in (("validation", validation), ("test", test)):
        report_overlap(digests(held_out), digests(labelled), name)

    pool = without_held_out(load(args.unlabeled_file, "ignored"), [validation, test])
    per_label = _POOL_PER_LABEL["cpu" if args.use_cpu else "accelerator"]
    size = options.max_unlabeled_samples or per_label * (len(task.form.labels) if task.form else 4)
    pool = QuestionSet(replace(pool[index], label=None) for index in sorted(rng.permutation(len(pool))[:size].tolist()))
    return RunData(labelled, validation, test, pool)
