"""One model for every task: a stock transformers network, and the heads that score questions with it."""

from collections.abc import Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.modeling_outputs import MultipleChoiceModelOutput

from hf_mcqa.encoding.settings import ScoringOptions
from hf_mcqa.errors import ModelError
from hf_mcqa.modeling import heads, saving
from hf_mcqa.modeling.architectures import find_architecture
from hf_mcqa.modeling.cpu_kernels import use_quick_kernels
from hf_mcqa.modeling.encoder import EncoderRunner
from hf_mcqa.runs.model_folder import read_trained_on

#: The score of a choice that a question does not have. Finite, so that 0 * its log-probability is 0.
ABSENT = -1e9
#: The poolings whose head is ours.
OWN_POOLINGS = ("last4", "choice_mean")
_SCORER_DROPOUT = 0.1


class ChoiceModel(PreTrainedModel):
    """Scores a collator's batch: `model(**batch).logits` is [questions, choices].

    `network` is the stock class that `settings` call for. Beside it there may be a `scorer`, the linear head of the
    `last4` and `choice_mean` poolings, and an `mlm_head` for the auxiliary masked-LM loss.
    """

    base_model_prefix = "network"
    supports_gradient_checkpointing = True
    _supports_sdpa = True

    def __init__(self, network: PreTrainedModel, settings: ScoringOptions, packing: bool = True) -> None:
        implementation = network.config._attn_implementation
        super().__init__(type(network.config)())  # the base class would reset the network's attention
        self.config, self.network, self.settings = network.config, network, settings
        # FSDP shards each of these by itself, and the rest as one.
        self._no_split_modules = {
            type(m).__name__ for m in network.modules() if isinstance(m, GradientCheckpointingLayer)
        }
        self.is_sharded = self.is_cast = False
        self.name_or_path = network.name_or_path
        #: Modules whose weights the checkpoint lacked.
        self.untrained: set[str] = set()
        #: The digests of the questions that it has been trained on.
        self.trained_on = read_trained_on(network.name_or_path)
        #: Further facts to save with the settings.
        self.notes: dict[str, Any] = {}
        # Other views of the same weights, kept where nn.Module does not register them a second time.
        self.views: dict[str, Any] = {"masked_lm": network} if settings.layout == "cloze" else {}

        architecture = find_architecture(network.config)
        if settings.layout == "joint" and architecture is None:
            raise ModelError(f"The joint layout does not support {self.name_or_path}. Use --layout pair.")
        self.runner = EncoderRunner(network.base_model, architecture)
        self._packing = packing and architecture is not None
        if architecture and packing:
            use_quick_kernels(network, architecture.pluggable_attention and implementation != "eager")

        self.scorer = None
        if settings.pooling in OWN_POOLINGS:
            layers = min(heads.LAST_LAYERS, self.config.num_hidden_layers + 1) if settings.pooling == "last4" else 1
            linear = nn.Linear(layers * self.config.hidden_size, 1, bias=False)  # softmax ignores a shared bias
            nn.init.normal_(linear.weight, std=0.02 / layers)
            self.scorer = nn.Sequential(nn.Dropout(_SCORER_DROPOUT if _has_dropout(network) else 0.0), linear)
        self.train(network.training)

    @property
    def packing(self) -> bool:
        """Whether this model takes packed batches."""
        architecture = self.runner.architecture
        return self._packing and bool("masked_lm" not in self.views or (architecture and architecture.mlm_transform))

    @property
    def classes(self) -> tuple[str, ...]:
        """In the text layout, what each of the head's outputs stands for."""
        return tuple(name for _, name in sorted(self.config.id2label.items())) if self.settings.layout == "text" else ()

    def name_classes(self, names: Sequence[str], may_rename: bool) -> None:
        """Name the head's outputs, unless it knows these classes already, in whatever order."""
        is_unnamed = self.classes == tuple(f"LABEL_{index}" for index in range(len(self.classes)))
        if knows_classes(self.classes, names) or not (is_unnamed or may_rename):
            return
        if len(names) != len(self.classes):
            raise ModelError(f"{self.name_or_path} has {len(self.classes)} classes, and the questions {len(names)}.")
        self.config.update(class_names(names))

    def record(self) -> dict[str, Any]:
        """What is saved in config.json."""
        record = {name: value for name, value in asdict(self.settings).items() if value is not None} | self.notes
        return record | ({"untrained": sorted(self.untrained)} if self.untrained else {})

    def take_facts_from(self, other: "ChoiceModel") -> None:
        """Become what a copy has become by training, its weights apart."""
        self.settings, self.notes, self.trained_on = other.settings, dict(other.notes), other.trained_on
        self.untrained = set(other.untrained)
        self.config.update(class_names(other.classes) if other.classes else {})

    def choose_answering_rule(self, wanted: str | None) -> None:
        """A fine-tuned cloze model answers by the rule it was trained with; any other by the most accurate one."""
        if self.settings.layout == "cloze":
            self.settings = replace(self.settings, scoring=wanted or "in_context")

    def require_intact(self) -> None:
        if self.is_cast:
            raise ModelError("This is a predictor's model, whose weights are cast for speed. Use the original.")

    def forward(
        self, labels: Tensor | None = None, perturbation: Tensor | None = None, masked_lm: bool = False, **batch: Any
    ) -> MultipleChoiceModelOutput:
        """`perturbation` is added to the embeddings. `masked_lm` scores with that head, whatever the layout.

        The loss is the trainer's business, so `labels` are only accepted.
        """
        self.runner.perturbation.delta = perturbation
        try:
            if masked_lm or self.settings.layout == "cloze":
                scores = heads.masked_lm_scores(self.views["masked_lm"], self.runner, batch)
            elif self.settings.layout == "text":
                scores = heads.class_scores(self.network, self.runner, batch)
            elif self.scorer is None:
                scores = heads.native_scores(self.network, self.runner, batch)
            elif self.settings.pooling == "last4":
                scores = heads.last4_scores(self.scorer, self.runner, batch)
            else:
                scores = heads.choice_mean_scores(self.scorer, self.runner, batch)
        finally:
            self.runner.perturbation.delta = None
        return MultipleChoiceModelOutput(logits=scores.masked_fill(~batch["choice_mask"], ABSENT))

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
        """Trainer calls this after a move to XLA, which unties them."""
        self.views.get("masked_lm", self.network).tie_weights()

    def get_input_embeddings(self) -> nn.Module | None:
        """Hidden from FSDP, which would shard them apart from the masked-LM head that shares their weights."""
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
        keep_mlm_head: bool = False,
        **_: Any,
    ) -> None:
        self.require_intact()
        if is_main_process:
            weights = state_dict or self.state_dict(keep_vars=True)
            saving.save(self, Path(save_directory), self.record(), weights, keep_mlm_head)


def notes_in(record: dict[str, Any]) -> dict[str, Any]:
    """The `notes` of a model with this record."""
    settings = {field.name for field in fields(ScoringOptions)}
    return {name: value for name, value in record.items() if name not in (*settings, "untrained")}


def knows_classes(known: Sequence[str], names: Sequence[str]) -> bool:
    return {name.casefold() for name in names} <= {name.casefold() for name in known}


def class_names(names: Sequence[str]) -> dict[str, Any]:
    """A configuration's entries for these classes."""
    return {"id2label": dict(enumerate(names)), "label2id": {name: index for index, name in enumerate(names)}}


def _has_dropout(network: nn.Module) -> bool:
    return any(isinstance(module, nn.Dropout) and module.p > 0 for module in network.modules())
