"""The `hf-mcqa` command."""

from hf_mcqa.cli.program import main

__all__ = ["main"]
