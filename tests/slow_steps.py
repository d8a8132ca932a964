"""The command, with a third step that takes longer than any launcher waits. As it starts, `slow` is created."""

import time
from pathlib import Path

import transformers

from hf_mcqa.cli import main

step = transformers.Trainer.training_step


def slow_step(trainer, *arguments):
    # Several processes cannot drop a step, so theirs are many and only fairly slow.
    if trainer.state.global_step >= 2:
        Path("slow").touch()
        time.sleep(60 if trainer.args.world_size == 1 else 5)
    elif trainer.args.world_size > 1:
        time.sleep(1)
    return step(trainer, *arguments)


if __name__ == "__main__":
    transformers.Trainer.training_step = slow_step
    main()
