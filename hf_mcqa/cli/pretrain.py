from argparse import Namespace
from collections.abc import Iterator

from hf_mcqa.cli.parser import Parser
from hf_mcqa.cli.train import summary, training_arguments
from hf_mcqa.training.options import TrainOptions

_FLAGS = """model_name_or_path model_revision trust_remote_code packing max_seq_length encoding validation_file
validation_split max_train_samples max_eval_samples overwrite freeze_embeddings use_peft lora_r lora_alpha"""


def add_flags(parser: Parser) -> None:
    parser.add_argument("--train_file", required=True, metavar="TEXT", help="A .txt file, or a folder of them.")
    parser.add_options(TrainOptions, only=_FLAGS.split())
    parser.takes_trainer_flags()


def run(flags: Namespace) -> Iterator[str]:
    from hf_mcqa.training import run_pretraining

    yield from summary(*run_pretraining(training_arguments(flags)))
