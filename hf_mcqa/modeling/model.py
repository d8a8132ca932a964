"""One model for every task: a stock transformers network, and the task that scores questions with it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.modeling_outputs import MultipleChoiceModelOutput

from hf_mcqa.data.store import fingerprint
from hf_mcqa.errors import ModelError
from hf_mcqa.modeling import saving
from hf_mcqa.modeling.adapters import Base, has_adapter
from hf_mcqa.modeling.decoders import DecoderRunner
from hf_mcqa.modeling.encoder import EncoderRunner
from hf_mcqa.modeling.heads import masked_lm_scores
from hf_mcqa.modeling.task import CAUSAL_LM, MASKED_LM, Task
from hf_mcqa.runs.model_folder import read_trained_on

#: The score of a choice that a question does not have. Finite, so that 0 * its log-probability is 0.
ABSENT = -1e9
_NOTES = ("form", "uses_evidence", "evidence_count", "calibration")


class ChoiceModel(PreTrainedModel):
    """Scores a collator's batch: `model(**batch).logits` is [questions, choices].

    `network` is the stock class that the `task` calls for. Beside it there may be a `scorer`, the task's own head, and
    an `mlm_head` for the auxiliary masked-LM loss.
    """

    base_model_prefix = "network"
    supports_gradient_checkpointing = True
    _supports_sdpa = True

    def __init__(self, network: PreTrainedModel, task: Task, packing: bool = True) -> None:
        super().__init__(type(network.config)())  # the base class would reset the network's attention
        self.config, self.network, self.task = network.config, network, task
        self.name_or_path = network.name_or_path
        self.scorer = task.make_head(network)
        self.is_decoder = task.stock_class == CAUSAL_LM
        if self.is_decoder:
            self.runner: EncoderRunner = DecoderRunner(network, task.may_attend)
        else:
            self.runner = EncoderRunner(network.base_model, task.may_attend)
        #: What a decoder's adapter is stored with the name of.
        self.base = Base()
        self._packing = packing and self.runner.architecture is not None
        #: Modules whose weights the checkpoint lacked.
        self.untrained: set[str] = set()
        #: The digests of the questions that it has been trained on.
        self.trained_on = read_trained_on(network.name_or_path)
        #: How its input is read, which is saved with the task's settings.
        self.notes: dict[str, Any] = {}
        #: Whether FSDP shards it, whether the CPU speed-ups are on, and whether a predictor has cast its weights.
        self.is_sharded = self.is_sped_up = self.is_cast = False
        # Other views of the same weights, kept where nn.Module does not register them a second time.
        self.views: dict[str, Any] = {"masked_lm": network} if task.stock_class == MASKED_LM else {}
        # FSDP shards each of these by itself, and the rest as one.
        layers = (module for module in network.modules() if isinstance(module, GradientCheckpointingLayer))
        self._no_split_modules = {type(layer).__name__ for layer in layers}
        self.train(network.training)

    @property
    def masked_lm(self) -> PreTrainedModel | None:
        """The stock masked LM over this model's encoder, if it has that head."""
        return self.views.get("masked_lm")

    @property
    def adapted(self) -> Any:
        """peft's model over an encoder, after LoRA was added."""
        return self.views.get("peft")

    @property
    def is_adapted_decoder(self) -> bool:
        return self.is_decoder and has_adapter(self.network)

    @property
    def has_lora(self) -> bool:
        return bool(self.adapted) or self.is_adapted_decoder

    @property
    def packing(self) -> bool:
        """Whether this model takes packed batches."""
        architecture = self.runner.architecture
        can_pack_masked_lm = bool(architecture and architecture.mlm_transform)
        return self._packing and (self.masked_lm is None or can_pack_masked_lm)

    @property
    def is_safe_in_fp16(self) -> bool:
        return bool(self.runner.architecture and self.runner.architecture.is_safe_in_fp16)

    @property
    def is_calibrated(self) -> bool:
        """A temperature holds only for the rule and the prompt that it was fitted with."""
        return bool(self.notes.get("calibration", {}).get("settings") == self._scoring_digest())

    @property
    def temperature(self) -> float:
        """What its scores are divided by, to give calibrated probabilities."""
        return self.notes["calibration"]["temperature"] if self.is_calibrated else 1.0

    def calibrate(self, temperature: float) -> None:
        self.notes["calibration"] = {"temperature": temperature, "settings": self._scoring_digest()}

    def _scoring_digest(self) -> str:
        return fingerprint(item for item in sorted(self.task.saved_settings().items()) if item[0] != "max_seq_length")

    def forward(
        self, labels: Tensor | None = None, perturbation: Tensor | None = None, masked_lm: bool = False, **batch: Any
    ) -> MultipleChoiceModelOutput:
        """`perturbation` is added to the embeddings. `masked_lm` scores with that head, whatever the task.

        The loss is the trainer's business, so `labels` are only accepted.
        """
        self.runner.perturbation.delta = perturbation
        try:
            scores = masked_lm_scores(self, batch) if masked_lm else self.task.score(self, batch)
        finally:
            self.runner.perturbation.delta = None
        return MultipleChoiceModelOutput(logits=scores.masked_fill(~batch["choice_mask"], ABSENT))

    def saved_settings(self) -> dict[str, Any]:
        """What config.json is to hold for us; nothing if the task leaves a plain masked LM."""
        settings = self.task.saved_settings()
        untrained = {"untrained": sorted(self.untrained)} if self.untrained else {}
        return settings | self.notes | untrained if settings else {}

    def recall(self, saved: Mapping[str, Any]) -> None:
        """Take over what the same model's `saved_settings` say beyond its task."""
        self.notes = {name: saved[name] for name in _NOTES if name in saved}
        self.untrained |= set(saved.get("untrained", ()))

    def require_trained(self) -> None:
        if self.untrained:
            raise ModelError(
                f"{self.name_or_path} has no trained head for the {self.task.name} layout (it lacks "
                f"{', '.join(sorted(self.untrained))}), so it would answer at random. Fine-tune it with hf-mcqa train."
            )

    def require_intact(self) -> None:
        if self.is_cast:
            raise ModelError("This is a predictor's model, whose weights are cast for speed. Use the original.")

    def add_mlm_head(self, masked_lm: PreTrainedModel) -> None:
        """Take the head of `masked_lm`, a second copy of this checkpoint, onto our encoder."""
        decoder = masked_lm.get_output_embeddings()
        if decoder is not None and decoder.weight is masked_lm.get_input_embeddings().weight:
            decoder.weight = self.network.get_input_embeddings().weight
        prefix = masked_lm.base_model_prefix
        setattr(masked_lm, prefix, self.network.base_model)
        self.mlm_head = nn.ModuleDict({name: child for name, child in masked_lm.named_children() if name != prefix})
        self.views["masked_lm"] = masked_lm

    def tie_weights(self, *_: Any, **__: Any) -> None:
        """Tie the decoder to the embeddings again. Trainer calls this after a move to XLA, which unties them."""
        (self.masked_lm or self.network).tie_weights()

    def get_input_embeddings(self) -> nn.Module | None:
        """The word embeddings; but not for FSDP, which would shard them apart from the decoder that shares them."""
        return None if self.is_sharded else self.network.get_input_embeddings()

    def activation_checkpointing_enable(self, *args: Any, **kwargs: Any) -> None:
        if not self.network.supports_gradient_checkpointing:
            raise ModelError(f"{self.config.model_type} does not support --activation_checkpointing.")
        self.network.activation_checkpointing_enable(*args, **kwargs)

    def save_pretrained(
        self,
        save_directory: str | Path,
        state_dict: dict[str, Tensor] | None = None,
        is_main_process: bool = True,
        is_checkpoint: bool = False,
        **_: Any,
    ) -> None:
        self.require_intact()
        if is_main_process:
            saving.save(self, Path(save_directory), state_dict or self.state_dict(keep_vars=True), is_checkpoint)
