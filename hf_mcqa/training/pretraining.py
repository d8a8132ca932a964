"""`hf-mcqa pretrain`: the masked-LM term alone, on the user's own text."""

import random
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from hf_mcqa.batching.tokens import TextTokenizer
from hf_mcqa.data.corpus import corpus_files, read_lines
from hf_mcqa.errors import DataError, SettingsError
from hf_mcqa.runs.folder import Workplace
from hf_mcqa.tasks.blocks import BlocksTask, fill_blocks
from hf_mcqa.tasks.building import load_for, open_source, resolve_task
from hf_mcqa.tasks.defaults import masked_lm_for
from hf_mcqa.training.arguments import MultipleChoiceArguments
from hf_mcqa.training.data import DEFAULT_SPLIT_SEED, RunData
from hf_mcqa.training.options import TrainOptions
from hf_mcqa.training.outputs import train_and_score
from hf_mcqa.training.run import RunResult, run_in_folder
from hf_mcqa.training.trainer import MultipleChoiceTrainer

_SAMPLE_LINES = 200


def run_pretraining(
    args: MultipleChoiceArguments, lines: Iterable[str] | None = None, reuse_finished: bool = False
) -> RunResult:
    """Continue masked-LM training on `--train_file`, or on `lines`."""
    if lines is None and not args.train_file:
        raise SettingsError("Name a text file, or a folder of them, with --train_file.")
    if args.options.uses_vat or args.teacher or args.unlabeled_file or args.test_file or args.index:
        raise SettingsError("Pretraining takes no --vat_eps, --teacher, --unlabeled_file, --test_file or --index.")
    lines = list(_lines(args.options.train_files, args.options) if lines is None else lines)
    sample = [line for line in lines[:: len(lines) // _SAMPLE_LINES + 1] if line]
    args = args.changed(
        model_name_or_path=args.model_name_or_path or masked_lm_for(sample),
        max_seq_length=args.max_seq_length or BlocksTask.max_seq_length,
        layout=None,
        scoring=None,
        prompt=None,
        mlm_alpha=1.0,
    )
    options = args.options
    source, task = open_source(options.model_name_or_path, options), resolve_task(BlocksTask, options, {})
    tokenize = TextTokenizer(source.tokenizer())
    tokenize.check_coverage(sample)

    training = list(fill_blocks(lines, tokenize, task.max_seq_length))
    if len(training) < 2:
        text = ", ".join(map(str, options.train_files)) or "The text"
        raise DataError(f"{text} fills fewer than two sequences. Add text, or lower --max_seq_length.")
    held = []
    if options.validation_file:
        held = list(fill_blocks(_lines([options.validation_file], options), tokenize, task.max_seq_length))
    if not held and options.validation_split:
        random.Random(DEFAULT_SPLIT_SEED).shuffle(training)
        cut = min(max(1, round(options.validation_split * len(training))), len(training) - 1)
        held, training = training[:cut], training[cut:]
    data = RunData(training[: options.max_train_samples], held[: options.max_eval_samples])

    def work(args: MultipleChoiceArguments, place: Workplace) -> dict[str, Any]:
        model = load_for(task, source, options)
        trainer = MultipleChoiceTrainer(model, args, None, data.train, data.validation or None, tokenize.tokenizer)
        return train_and_score(trainer, place, data)

    # Stored runs know pretraining by this layout.
    return run_in_folder(args, data.identity | {"layout": "cloze"}, work, reuse_finished)


def _lines(paths: Iterable[str], options: TrainOptions) -> Iterator[str]:
    for path in paths:
        for file in corpus_files(Path(path).expanduser()):
            yield from read_lines(file, options)
