"""Picks the command, and keeps standard output for its results and standard error for everything else."""

import argparse
import gc
import io
import logging
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib import import_module

from hf_mcqa import __version__
from hf_mcqa.cli.catalogue import COMMANDS
from hf_mcqa.cli.parser import Parser
from hf_mcqa.errors import McqaError

_YOUNG_SEARCHES_TO_A_FULL_ONE = 200


def main(words: Sequence[str] | None = None) -> None:
    if words is None:
        words = sys.argv[1:]
        _spare_collections()
        _keep_bars_out_of_pipes()
    parser = argparse.ArgumentParser(
        "hf-mcqa",
        description="Multiple-choice and cloze questions on Hugging Face's Trainer.",
        epilog="\n".join(f"  {name:10}{command.summary}" for name, command in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="one of these; each takes --help")
    command = parser.parse_args(words[:1]).command

    _log_to_stderr()
    results = sys.stdout
    if isinstance(results, io.TextIOWrapper):
        results.reconfigure(encoding="utf-8")
    try:
        module = import_module(f"hf_mcqa.cli.{COMMANDS[command].module}")
        command_parser = Parser(command)
        getattr(module, f"{command}_flags")(command_parser)
        flags = command_parser.parse(words[1:])
        with redirect_stdout(sys.stderr):  # Trainer prints its logs
            results.writelines(getattr(module, command)(flags))
        results.flush()
        if processes := sys.modules.get("hf_mcqa.training.processes"):  # only training has any
            processes.leave_process_group()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), results.fileno())
    except (McqaError, OSError) as error:
        print(f"hf-mcqa {command}: {error}", file=sys.stderr)
        sys.exit(getattr(error, "exit_status", 2))
    except KeyboardInterrupt:
        sys.exit(130)


def _spare_collections() -> None:
    """Python searches all objects for cycles again and again while torch is imported, which slows a short command.
    Young objects are searched as usual. Freezing all objects at exit would save more, but Triton then reports leaks."""
    gc.set_threshold(*gc.get_threshold()[:2], _YOUNG_SEARCHES_TO_A_FULL_ONE)


def _keep_bars_out_of_pipes() -> None:
    """In a log file, each redrawing of a progress bar is a line. The libraries read these when they are imported."""
    if not sys.stderr.isatty():
        for name in ("TQDM_DISABLE", "HF_HUB_DISABLE_PROGRESS_BARS"):
            os.environ.setdefault(name, "1")


def _log_to_stderr() -> None:
    logger = logging.getLogger("hf_mcqa")
    logger.handlers = [logging.StreamHandler(sys.stderr)]
    logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
