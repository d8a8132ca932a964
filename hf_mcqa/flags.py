"""The one parser: from words to typed flags, for our dataclasses and for `TrainingArguments` alike."""

import argparse
from collections.abc import Collection, Sequence
from dataclasses import Field, fields
from types import NoneType, UnionType
from typing import Any, NoReturn, Union, get_args, get_origin

from hf_mcqa.errors import SettingsError
from hf_mcqa.options import suggestion

_TRUTH = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(("false", "f", "no", "n", "0"), False)
#: Flags that people bring from other scripts.
_REPLACED = {
    "--warmup_ratio": "Use --warmup_steps, which takes a share below 1.",
    "--overwrite_output_dir": "Use --overwrite.",
    "--evaluation_strategy": "Use --eval_strategy.",
    "--group_by_length": "Drop it: packing leaves no padding to save.",
    "--pad_to_max_length": "Drop it: shapes are fixed where a device needs that.",
    "--no_cuda": "Use --use_cpu.",
    "--tokenizer_name": "Save the tokenizer in the model's folder.",
    "--config_name": "Save the configuration in the model's folder.",
    "--cache_dir": "Set the HF_HOME environment variable.",
    "--token": "Run `hf auth login`, or set HF_TOKEN.",
    "--overwrite_cache": "Drop it: nothing is cached.",
    "--preprocessing_num_workers": "Use --dataloader_num_workers.",
}


class FlagParser(argparse.ArgumentParser):
    """Gives only the flags that were typed, so that defaults stay with their dataclass."""

    def __init__(self, prog: str | None = None, description: str | None = None) -> None:
        super().__init__(prog, description=description, allow_abbrev=False, conflict_handler="resolve")

    def add_options(self, cls: type, only: Collection[str] = ()) -> None:
        for spec in fields(cls):
            if only and spec.name not in only:
                continue
            default = "" if spec.default in (None, False) else f" Default: {spec.default}."
            help = (spec.metadata.get("help", "") + default).replace("%", "%%")
            self.add_argument(f"--{spec.name}", default=argparse.SUPPRESS, help=help, **_form(spec))
            if spec.default is True:  # as transformers' own parser has it
                hidden: dict[str, Any] = {"default": argparse.SUPPRESS, "help": argparse.SUPPRESS}
                self.add_argument(f"--no_{spec.name}", dest=spec.name, action="store_false", **hidden)

    def parse_flags(self, words: Sequence[str]) -> argparse.Namespace:
        flags, unknown = self.parse_known_args(list(map(with_underscores, words)))
        if unknown:
            name = unknown[0].partition("=")[0]
            hint = f" {_REPLACED[name]}" if name in _REPLACED else suggestion(name, self._option_string_actions)
            self.error(f"Unknown argument {name}.{hint}")
        return flags

    def error(self, message: str) -> NoReturn:
        raise SettingsError(message)


def with_underscores(word: str) -> str:
    """--max-steps=1 as --max_steps=1."""
    name, equals, value = word.partition("=")
    is_flag = word.startswith("--") and name[2:].replace("-", "_").isidentifier()
    return f"--{name[2:].replace('-', '_')}{equals}{value}" if is_flag else word


def _form(spec: Field) -> dict[str, Any]:
    """How argparse is to read a field of this type. Enums and JSON stay text, which their dataclass converts."""
    members = get_args(spec.type) if get_origin(spec.type) in (Union, UnionType) else (spec.type,)
    kinds = [kind for kind in members if kind is not NoneType]
    if kinds == [bool]:
        return {"type": _truth, "nargs": "?", "const": True, "metavar": "true|false"}
    if bool in kinds or spec.metadata.get("nargs") == "?":
        return {"type": lambda word: _TRUTH.get(word.lower(), word), "nargs": "?", "const": True}
    if list[str] in kinds:
        return {"nargs": "+"}
    if kinds in ([int], [float]):
        return {"type": kinds[0], "metavar": "N"}
    return {"choices": spec.metadata["choices"]} if "choices" in spec.metadata else {"metavar": "TEXT"}


def _truth(word: str) -> bool:
    if word.lower() not in _TRUTH:
        raise argparse.ArgumentTypeError(f"expected true or false, not {word!r}")
    return _TRUTH[word.lower()]
