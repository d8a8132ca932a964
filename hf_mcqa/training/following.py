"""The part of the trainer that holds its model, and changes it for the kind that a run was begun with."""

from collections.abc import Callable
from pathlib import Path

from transformers import set_seed

from hf_mcqa.batching.collator import Collator
from hf_mcqa.inference.engine import Engine
from hf_mcqa.modeling.devices import find_dtype
from hf_mcqa.modeling.model import ChoiceModel
from hf_mcqa.runs.identity import ABSOLUTE
from hf_mcqa.runs.model_folder import find_saved_settings, has_first_recipe
from hf_mcqa.tasks.building import retask
from hf_mcqa.tasks.options import TaskOptions
from hf_mcqa.training.evaluation import EvaluatingTrainer
from hf_mcqa.training.options import TrainOptions
from hf_mcqa.training.preparation import Prepared, prepare_collator
from hf_mcqa.training.vat import VirtualAdversary

_LORA_RATE_FACTOR = 10


def default_rate(model: ChoiceModel) -> float:
    return model.task.learning_rate(model.config) * (_LORA_RATE_FACTOR if model.has_lora else 1)


class FollowingTrainer(EvaluatingTrainer):
    options: TrainOptions
    #: Loads the model anew, with other options; None if the caller has settled its layout.
    _prepare_again: Callable[[TrainOptions], Prepared] | None = None
    #: Whether the learning rate was left to us.
    _chose_rate = False
    _follows_first_recipe = False
    #: The training questions that are truncated, once they have been surveyed.
    _truncated: set[int] | None = None

    def _install(self, model: ChoiceModel, collator: Collator) -> None:
        device = self.args.device
        self.choice_model, self.data_collator = model, collator
        model.is_sharded = self.is_fsdp_enabled
        most_passes = self._most_across_processes if self.is_fsdp_enabled else int
        self.engine = Engine(model, collator, device, find_dtype(self.args.dtype, device), most_passes=most_passes)
        self.adversary = VirtualAdversary(self.options, self.args.seed, model.runner.perturbation)

    def follow(self, folder: str | Path | None) -> None:
        """Where no flag names a layout, a rule or VAT's scale, take that of the model in `folder`, so that a run goes
        on as it began even if the defaults have changed since."""
        saved = find_saved_settings(str(folder)) if folder else {}
        if has_first_recipe(saved):
            self._follows_first_recipe = True
            self.options = self.options.with_flags(vat_scale=self.options.vat_scale or ABSOLUTE)
            self._install(self.choice_model, self.data_collator)
        differs = saved.get("layout") not in (None, self.choice_model.task.name)
        if differs and self._prepare_again and self.optimizer is None:  # an optimizer holds the present weights
            set_seed(self.args.seed)
            model, tokenizer, _ = self._prepare_again(self.options.with_flags(layout=saved["layout"]))
            collator = prepare_collator(model, tokenizer, None, self.data_collator.batcher.fixed_shapes)
            self.intake.switch_to(model, collator)
            self._install(model.to(self.choice_model.device), collator)
            self.model = self.model_wrapped = self.callback_handler.model = model
            self._truncated = None
            if self._chose_rate:
                self.args.learning_rate = default_rate(model)
        model = self.choice_model
        if "scoring" in saved and self.options.scoring is None and model.task.has_head_of(saved):
            self.data_collator.task = retask(model, TaskOptions(scoring=saved["scoring"])).task
