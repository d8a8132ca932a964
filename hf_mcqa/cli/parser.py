"""A command's parser: the flags that several commands share, and a settings file in place of flags."""

import argparse
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from hf_mcqa.cli.catalogue import COMMANDS
from hf_mcqa.data.settings_files import SETTINGS_SUFFIXES, read_settings
from hf_mcqa.flags import FlagParser, with_underscores
from hf_mcqa.options import as_words

_INPUTS = ("--train_file", "--validation_file", "--test_file", "--unlabeled_file", "--dataset_name")


class Parser(FlagParser):
    def __init__(self, command: str) -> None:
        super().__init__(f"hf-mcqa {command}")
        self._command, self._trains = COMMANDS[command], False

    def format_help(self) -> str:
        """An example and the main flags come before the long list of all."""
        _, summary, example, main_flags = self._command
        brief = self._get_formatter()
        brief.start_section("main flags")
        brief.add_arguments(self._option_string_actions[f"--{name}"] for name in main_flags.split())
        brief.end_section()
        opening = f"{self.prog}: {summary}\n\n  {self.prog} {example}\n\n{brief.format_help()}"
        return f"{opening}\n{super().format_help()}"

    def add_output_file(self, help: str, flag: str = "--output_file", required: bool = False) -> None:
        self.add_argument(flag, help=help, metavar="FILE", required=required)
        self.add_argument("--overwrite", action="store_true", help=f"Replace {flag} if it exists.")

    def add_output_format(self) -> None:
        help = "leaderboard writes CommonsenseQA's id,letter lines to a .csv file."
        self.add_argument("--output_format", choices=("full", "leaderboard"), default="full", help=help)

    def takes_trainer_flags(self) -> None:
        """Leave the flags that this parser lacks in `other_words`. Listing Trainer's would make --help load torch."""
        self._trains = True
        self.epilog = (
            "The flags of transformers' TrainingArguments work too: --output_dir, --learning_rate, "
            "--num_train_epochs, --per_device_train_batch_size, --seed, --push_to_hub, ..."
        )

    def parse(self, words: Sequence[str]) -> argparse.Namespace:
        positionals = [str(action.metavar) for action in self._actions if not action.option_strings]
        self.usage = " ".join([self.prog, *positionals, "[flags]"])
        words = list(map(with_underscores, words))
        self._refuse_repeats(words)
        if words and not positionals and words[0].lower().endswith(SETTINGS_SUFFIXES) and words[0][0] != "-":
            words = [*as_words(read_settings(Path(words[0]))), *words[1:]]
        if not self._trains:
            return self.parse_flags(words)
        flags, other_words = self.parse_known_args(words)
        flags.other_words = other_words
        return flags

    def _refuse_repeats(self, words: Sequence[str]) -> None:
        """A later value replaces an earlier one, which is not what anyone means by naming two files or two lists."""
        lists = {flag for action in self._actions if action.nargs == "+" for flag in action.option_strings}
        counts = Counter(word.partition("=")[0] for word in words)
        for flag in (flag for flag, count in counts.items() if count > 1):
            if flag in (*lists, "--report_to"):
                self.error(f"{flag} is given twice. Give it once, with all its values after it.")
            if flag in _INPUTS:
                self.error(f"{flag} is given twice. Give it once; for several files, name a folder that holds them.")
