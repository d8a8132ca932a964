"""Flags from option dataclasses, without loading torch."""

import argparse
from collections import Counter
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, NoReturn, get_args

from hf_mcqa.data.settings_files import SETTINGS_SUFFIXES, read_settings
from hf_mcqa.errors import SettingsError
from hf_mcqa.options import as_words, suggestion

_INPUTS = ("--train_file", "--validation_file", "--test_file", "--unlabeled_file", "--dataset_name")
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class Parser(argparse.ArgumentParser):
    """Gives a namespace with only the flags that were typed. What it does not know goes to `trainer_words`, if the
    command `takes_trainer_flags`."""

    def __init__(self, command: str, summary: str) -> None:
        super().__init__(f"hf-mcqa {command}", description=summary, allow_abbrev=False, conflict_handler="resolve")
        self.usage = f"{self.prog} [flags]"
        self._trains = False

    def add_options(self, cls: type, only: Sequence[str] = ()) -> None:
        for field in (field for field in fields(cls) if not only or field.name in only):
            kind = (get_args(field.type) or (field.type,))[0]
            default = "" if field.default in (None, False) else f" Default: {field.default}."
            form: dict[str, Any] = {"type": kind, "choices": field.metadata.get("choices")}
            if kind is bool:
                form = {"type": _truth, "nargs": "?", "const": True, "metavar": "true|false"}
            elif not form["choices"]:
                form["metavar"] = "TEXT" if kind is str else "N"
            help = (field.metadata["help"] + default).replace("%", "%%")
            self.add_argument(f"--{field.name}", default=argparse.SUPPRESS, help=help, **form)

    def add_output_file(self, help: str, flag: str = "--output_file", required: bool = False) -> None:
        self.add_argument(flag, help=help, metavar="FILE", required=required)
        self.add_argument("--overwrite", action="store_true", help=f"Replace {flag} if it exists.")

    def add_output_format(self) -> None:
        help = "leaderboard writes CommonsenseQA's id,letter lines to a .csv file."
        self.add_argument("--output_format", choices=("full", "leaderboard"), default="full", help=help)

    def add_models(self) -> None:
        help = "A run's folder or a Hub name; several are averaged. For cloze questions, any masked LM or none."
        self.add_argument("--model_name_or_path", dest="models", nargs="+", metavar="MODEL", help=help)

    def add_runs(self, help: str) -> None:
        self.add_argument("runs", nargs="+", metavar="RUN", help=f"A run's folder, or a folder of runs. {help}")
        self.add_argument("--split", choices=("eval", "test"), default="eval", help="Whose answers. Default: eval.")

    def takes_trainer_flags(self) -> None:
        self._trains = True
        self.epilog = (
            "Every flag of transformers' TrainingArguments works too: --output_dir, --learning_rate, "
            "--num_train_epochs, --per_device_train_batch_size, --seed, --push_to_hub, ..."
        )

    def parse(self, words: Sequence[str]) -> argparse.Namespace:
        positionals = [action.metavar or action.dest for action in self._actions if not action.option_strings]
        self.usage = " ".join([self.prog, *map(str, positionals), "[flags]"])
        self._refuse_repeats(words)
        if words and not positionals and words[0].lower().endswith(SETTINGS_SUFFIXES) and words[0][0] != "-":
            words = [*as_words(read_settings(Path(words[0]))), *words[1:]]
        flags, unknown = self.parse_known_args(words)
        if unknown and not self._trains:
            self.error(f"Unknown argument {unknown[0]}.{suggestion(unknown[0], self._option_string_actions)}")
        flags.trainer_words = unknown
        return flags

    def _refuse_repeats(self, words: Sequence[str]) -> None:
        """A later value replaces an earlier one, which is not what anyone means by naming two files or two lists."""
        lists = {flag for action in self._actions if action.nargs == "+" for flag in action.option_strings}
        flags = Counter("--" + word[2:].partition("=")[0].replace("-", "_") for word in words if word.startswith("--"))
        for flag in (flag for flag, count in flags.items() if count > 1):
            if flag in (*lists, "--report_to"):
                self.error(f"{flag} is given twice. Give it once, with all its values after it.")
            if flag in _INPUTS:
                self.error(f"{flag} is given twice. Give it once; for several files, name a folder that holds them.")

    def error(self, message: str) -> NoReturn:
        raise SettingsError(message)


def _truth(word: str) -> bool:
    if word.lower() not in _TRUTH:
        raise argparse.ArgumentTypeError(f"expected true or false, not {word!r}")
    return _TRUTH[word.lower()]
