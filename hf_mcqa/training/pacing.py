"""When a run logs, and when it stops early. Neither callback keeps any state, so both hold across an interruption."""

import logging
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState

from hf_mcqa.training.arguments import MultipleChoiceArguments

logger = logging.getLogger(__name__)

_FEWEST_LOGS = 10


class FrequentLogs(TrainerCallback):
    """Unless --logging_steps is given, has a short run log often enough to draw its curve."""

    def on_step_end(
        self, args: MultipleChoiceArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        if args.logging_strategy == "steps" and not args.logging_steps_was_given:
            longest = max(state.max_steps // _FEWEST_LOGS, 1)
            # Trainer logs at the usual interval too, and only its divisors keep the points evenly spaced.
            usual = int(args.logging_steps or 1)
            interval = next(steps for steps in range(min(longest, usual), 0, -1) if usual % steps == 0)
            control.should_log |= state.global_step % interval == 0


class EarlyStopping(TrainerCallback):
    """--early_stopping_patience. transformers' own callback would start counting afresh on resuming."""

    def on_evaluate(
        self, args: MultipleChoiceArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        if not (args.early_stopping_patience and 0 < state.global_step < state.max_steps):
            return
        name = "eval_" + args.metric_for_best_model.removeprefix("eval_")
        scores = {entry["step"]: entry[name] for entry in state.log_history if name in entry and entry["step"]}
        best = (max if args.greater_is_better else min)(scores, key=scores.__getitem__, default=state.global_step)
        if sum(step > best for step in scores) >= args.early_stopping_patience:
            if not control.should_training_stop:
                logger.info("Stopping early at step %d. The best %s was at step %d.", state.global_step, name, best)
            control.should_training_stop = True
