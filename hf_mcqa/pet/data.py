"""The labelled examples, the unlabelled pool and the validation set of a PET run."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hf_mcqa.data import QuestionSet, load_questions
from hf_mcqa.data.answer_formats import first_number
from hf_mcqa.data.classification import RecordForm
from hf_mcqa.data.loading import Labels, load_files
from hf_mcqa.data.splits import digests, report_overlap, without_held_out
from hf_mcqa.errors import SettingsError
from hf_mcqa.pet.options import PetOptions
from hf_mcqa.pet.selection import draw_evenly
from hf_mcqa.training.arguments import MultipleChoiceArguments
from hf_mcqa.training.data import RunData

_POOL_PER_LABEL = {"cpu": 250, "accelerator": 2_500}


class PetData(NamedTuple):
    sets: RunData
    #: The first label's number, if the files give labels as numbers.
    first_number: int | None


def load_pet_data(form: RecordForm | None, args: MultipleChoiceArguments, options: PetOptions) -> PetData:
    """With no --unlabeled_file, the pool is the rows of the training files that have no label, or are not drawn."""
    method, in_turn = options.method, args.options.for_each_file()
    if not args.train_file and (method in ("supervised", "pet") or options.num_labeled):
        raise SettingsError(f"--method {method} needs labels: name a --train_file. With none, use --method ipet.")

    def load(path: str | None, labels: Labels) -> QuestionSet:
        return load_questions(path, next(in_turn), labels=labels, form=form) if path else QuestionSet(())

    files, read_options = args.options.train_files, next(in_turn) if args.train_file else args.options
    is_unused = options.num_labeled == 0 and args.unlabeled_file
    rows = load_files([] if is_unused else files, read_options, "optional", form)
    validation, test = load(args.validation_file, "required"), load(args.test_file, "optional")
    numbered_from = first_number(rows.account.reading or validation.account.reading)

    rng = np.random.default_rng(args.seed if args.data_seed is None else args.data_seed)
    drawn = _draw_labelled(rows, args, options, bool(form), rng)
    labelled, validation = rows.select(drawn), validation[: args.max_eval_samples]
    if not labelled and method in ("supervised", "pet"):
        raise SettingsError(f"--method {method} needs labels, and {files[0]} gives none. With none, use --method ipet.")
    for name, held_out in (("validation", validation), ("test", test)):
        report_overlap(digests(held_out), digests(labelled), name)

    needs_pool = method in ("pet", "ipet") or (method == "patterns" and not validation)
    others = rows.select(sorted(set(range(len(rows))) - set(drawn)) if needs_pool else [])
    pool = without_held_out(load(args.unlabeled_file, "ignored") or others, [validation, test])
    if not pool and (method == "ipet" or options.pretrain_steps or options.centre_logits):
        raise SettingsError("These settings need unlabelled examples. Name them with --unlabeled_file.")
    if method == "patterns" and not (labelled or validation or pool):
        raise SettingsError("--method patterns needs a --validation_file to score, or an --unlabeled_file to label.")
    per_label = _POOL_PER_LABEL["cpu" if args.use_cpu else "accelerator"]
    size = options.max_unlabeled_samples or per_label * (len(form.labels) if form else 4)
    pool = QuestionSet(replace(pool[index], label=None) for index in sorted(rng.permutation(len(pool))[:size].tolist()))
    return PetData(RunData(labelled, validation, test, pool), numbered_from)


def _draw_labelled(
    rows: QuestionSet, args: MultipleChoiceArguments, options: PetOptions, has_classes: bool, rng: np.random.Generator
) -> Sequence[int]:
    """The indices of the rows whose labels are used."""
    indices = [index for index, label in enumerate(rows.labels) if label >= 0][: args.max_train_samples]
    if options.num_labeled is None:
        return indices
    if options.num_labeled > len(indices):
        raise SettingsError(f"--num_labeled is {options.num_labeled}, but {args.train_file} has {len(indices)}.")
    if not options.num_labeled:
        return []
    classes = [rows.labels[index] if has_classes else 0 for index in indices]
    return [indices[drawn] for drawn in draw_evenly(classes, options.num_labeled, rng)]
