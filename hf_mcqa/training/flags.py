"""Training flags, from a command line or a settings file, as `MultipleChoiceArguments`."""

import argparse
from collections.abc import Sequence
from dataclasses import fields
from typing import Any, NoReturn

from transformers import HfArgumentParser
from transformers.hf_argparser import string_to_bool

from hf_mcqa.errors import SettingsError
from hf_mcqa.options import suggestion
from hf_mcqa.training.arguments import MultipleChoiceArguments

_REPLACED = {
    "warmup_ratio": "Use --warmup_steps, which takes a share below 1.",
    "overwrite_output_dir": "Use --overwrite.",
    "evaluation_strategy": "Use --eval_strategy.",
    "group_by_length": "Drop it: packing leaves no padding to save.",
    "pad_to_max_length": "Drop it: shapes are fixed where a device needs that.",
    "no_cuda": "Use --use_cpu.",
    "tokenizer_name": "Save the tokenizer in the model's folder.",
    "config_name": "Save the configuration in the model's folder.",
    "cache_dir": "Set the HF_HOME environment variable.",
    "token": "Run `hf auth login`, or set HF_TOKEN.",
    "overwrite_cache": "Drop it: nothing is cached.",
    "preprocessing_num_workers": "Use --dataloader_num_workers.",
}


class _Parser(HfArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise SettingsError(message)


def parse_flags(words: Sequence[str]) -> dict[str, Any]:
    """The flags that `words` give, typed; those they do not give are left out."""
    parser = _Parser(MultipleChoiceArguments, allow_abbrev=False, add_help=False)
    for action in parser._actions:
        action.default = argparse.SUPPRESS
        # HfArgumentParser takes a bare flag only if its default is not None.
        if action.type is string_to_bool or action.dest == "resume_from_checkpoint":
            action.nargs, action.const = "?", True
        if action.dest == "report_to":
            action.nargs = "+"
    given, unknown = parser.parse_known_args(words)
    if unknown:
        name = unknown[0].lstrip("-").partition("=")[0]
        known = [f"--{field.name}" for field in fields(MultipleChoiceArguments)]
        hint = f" {_REPLACED[name]}" if name in _REPLACED else suggestion(f"--{name}", known)
        raise SettingsError(f"Unknown argument {unknown[0].partition('=')[0]}.{hint}")
    return vars(given)
