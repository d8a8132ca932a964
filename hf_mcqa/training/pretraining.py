"""`hf-mcqa pretrain`: the masked-LM term alone, on the user's own text."""

import math
import random
from array import array
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader
from transformers import EvalPrediction

from hf_mcqa.data.corpus import corpus_files, read_lines, split_sentences
from hf_mcqa.data.store import chunks
from hf_mcqa.encoding.batches import Batch
from hf_mcqa.encoding.examples import Example
from hf_mcqa.encoding.tokens import TextTokenizer
from hf_mcqa.errors import DataError, SettingsError
from hf_mcqa.modeling.loading import DEFAULT_MAX_LENGTH, Checkpoint
from hf_mcqa.modeling.options import default_model_for
from hf_mcqa.training.arguments import MultipleChoiceArguments
from hf_mcqa.training.run import RunResult, run_training
from hf_mcqa.training.run_data import DEFAULT_SPLIT_SEED, RunData
from hf_mcqa.training.sampling import StepCollator, Tickets
from hf_mcqa.training.trainer import MultipleChoiceTrainer


def fill_blocks(lines: Iterable[str], tokenize: TextTokenizer, max_length: int) -> Iterator[array]:
    """RoBERTa's inputs: whole sentences up to the limit, and a separator where a document ends."""
    room = max_length - tokenize.single.size
    separator = tokenize.single.specials[1][:1]
    block = array("i")
    for chunk in chunks((f" {s}" if s else "" for line in lines for s in split_sentences(line) or [""]), 1_024):
        ids = tokenize(chunk)
        for sentence in chunk:
            if not sentence and block and tuple(block[-1:]) != separator and len(block) < room:
                block.extend(separator)
            for start in range(0, len(ids[sentence]), room):  # only a sentence longer than a block is split
                piece = ids[sentence][start : start + room]
                if len(block) + len(piece) > room:
                    yield block
                    block = array("i")
                block.extend(piece)
    if block:
        yield block


class BlockLayout:
    """Blocks of text as examples with no choices."""

    normalised = True

    def __init__(self, tokenize: TextTokenizer) -> None:
        self.template = tokenize.single

    def encode(self, blocks: Sequence[Any]) -> list[Example]:
        return [Example([self.template.fill(tuple(block))], [], choices=0) for block in blocks]


class Pretrainer(MultipleChoiceTrainer):
    """Its data sets are lists of blocks. Held-out blocks get the same masks at every evaluation."""

    metric_names = ("loss", "perplexity")

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.data_collator.layout = BlockLayout(self.data_collator.tokenize)
        self.model.notes["pretrained_only"] = True

    def read_data(self, source: Any, labels: str = "optional") -> Any:
        return source

    def digests(self, questions: Sequence[Any]) -> np.ndarray:
        return np.zeros(0, dtype=np.uint64)

    def has_collapsed(self) -> bool:
        return False

    def survey(self, questions: Sequence[Any], name: str) -> set[int]:
        return set()

    def train(self, *args: Any, **kwargs: Any) -> Any:
        before = {"eval_loss_before": self.evaluate()["eval_loss"]} if self.eval_dataset else {}
        output = super().train(*args, **kwargs)
        output.metrics.update(before)
        return output

    def get_test_dataloader(self, test_dataset: Any) -> DataLoader:
        collator = StepCollator(self.data_collator, test_dataset, (), self.args, DEFAULT_SPLIT_SEED)
        return self.loader(Tickets(len(test_dataset)), collator, self.args.eval_batch_size)

    def prediction_step(self, model: nn.Module, inputs: Batch, *_: Any, **__: Any) -> tuple:
        """Each block's summed log-probability, and in place of a label its number of masked tokens."""
        batch = self._prepare_inputs(inputs)["mlm"]
        with torch.no_grad():
            sums = model(**batch, masked_lm=True).logits
        counts = sums.new_zeros(len(sums) + 1).index_add(0, batch["read_slots"], batch["read_weights"])
        return None, sums, counts[:-1, None]

    def default_metrics(self, prediction: EvalPrediction) -> dict[str, float]:
        loss = float(-prediction.predictions.sum() / max(prediction.label_ids.sum(), 1))
        return {"loss": loss, "perplexity": math.exp(loss)}


def run_pretraining(
    args: MultipleChoiceArguments, lines: Iterable[str] | None = None, reuse_finished: bool = False
) -> RunResult:
    """Continue masked-LM training on `--train_file`, or on `lines`."""
    if lines is None and args.train_file is None:
        raise SettingsError("Name a text file, or a folder of them, with --train_file.")
    if args.uses_vat or args.unlabeled_file or args.test_file or args.index:
        raise SettingsError("Pretraining takes no --vat_eps, --unlabeled_file, --test_file or --index.")
    lines = list(_lines(str(args.train_file), args) if lines is None else lines)
    sample = [line for line in lines[:: len(lines) // 200 + 1] if line]
    args = args.changed(
        model_name_or_path=args.model_name_or_path or default_model_for(sample),
        max_seq_length=args.max_seq_length or DEFAULT_MAX_LENGTH,
        layout="cloze",
        mlm_alpha=1.0,
    )
    tokenize = TextTokenizer(Checkpoint(args).tokenizer())
    tokenize.check_coverage(sample)

    def blocks(text: Iterable[str]) -> list[array]:
        return list(fill_blocks(text, tokenize, int(args.max_seq_length or 0)))

    training, held = blocks(lines), blocks(_lines(args.validation_file, args)) if args.validation_file else []
    if len(training) < 2:
        raise DataError(
            f"{args.train_file or 'The text'} fills fewer than two sequences. Add text, or lower --max_seq_length."
        )
    if not held and args.validation_split:
        random.Random(DEFAULT_SPLIT_SEED).shuffle(training)
        cut = min(max(1, round(args.validation_split * len(training))), len(training) - 1)
        held, training = training[:cut], training[cut:]
    data = RunData(training[: args.max_train_samples], held[: args.max_eval_samples])
    return run_training(args, data, Pretrainer, reuse_finished)


def _lines(path: str, args: MultipleChoiceArguments) -> Iterator[str]:
    return (line for file in corpus_files(Path(path).expanduser()) for line in read_lines(file, args))
