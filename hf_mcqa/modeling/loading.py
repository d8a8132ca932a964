"""Loading a checkpoint as the model that a task needs, knowing which of its weights were ever trained."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from safetensors.torch import load_file
from transformers.utils import cached_file

from hf_mcqa.encoding.settings import ScoringOptions
from hf_mcqa.errors import McqaError, ModelError, SettingsError
from hf_mcqa.modeling.architectures import position_offset
from hf_mcqa.modeling.model import ChoiceModel, class_names, knows_classes, notes_in
from hf_mcqa.modeling.options import ModelOptions
from hf_mcqa.options import pick
from hf_mcqa.runs.model_folder import HEADS_FILE, read_record

logger = logging.getLogger(__name__)

DEFAULT_MAX_LENGTH = 512
TASK_CLASSES = {"pair": "MultipleChoice", "cloze": "MaskedLM", "text": "SequenceClassification"}


class Checkpoint:
    """A model's name or folder, and the ways to load it."""

    def __init__(self, options: ModelOptions) -> None:
        self.options = options
        self.name = str(options.model_name_or_path)
        self._hub = {"revision": options.model_revision, "trust_remote_code": options.trust_remote_code}
        if self.name.startswith((".", "/", "~")) and not Path(self.name).is_dir():
            raise ModelError(f"There is no model folder {self.name}.")
        with self._loading():
            self.config = transformers.AutoConfig.from_pretrained(self.name, **self._hub)
        self.record = read_record(self.config)

    def tokenizer(self) -> Any:
        with self._loading():
            tokenizer = transformers.AutoTokenizer.from_pretrained(self.name, **self._hub)
        if len(tokenizer) <= len(set(tokenizer.all_special_ids)):  # built from nothing when its files are missing
            raise ModelError(f"{self.name} has no tokenizer files.")
        return tokenizer

    def model(self, has_blanks: bool, labels: Sequence[str] = ()) -> ChoiceModel:
        """`has_blanks` says whether every question has a blank; `labels` are the classes of the text layout."""
        layout = self.options.layout or self.record.get("layout")
        network = self._masked_lm() if layout is None and has_blanks else None
        if layout == "cloze":
            network = self.required_masked_lm("fill blanks or go on pretraining")
        settings = resolve_settings(self.options, self.record, layout or ("pair" if network is None else "cloze"))
        untrained: set[str] = set()
        if network is None:
            task = TASK_CLASSES[str(settings.layout)] if settings.pooling in (None, "native") else ""
            is_known = knows_classes(list(self.config.id2label.values()), labels)
            network, untrained = self._network(task, **({} if is_known else class_names(labels)))
        model = wrap(network, settings, self.options.packing)
        model.untrained = untrained if model.scorer is None else self.load_scorer(model)
        if self.record.get("layout") == settings.layout:
            model.untrained |= set(self.record.get("untrained", ()))
            model.notes = notes_in(self.record)
        return model

    def answering_model(self) -> ChoiceModel:
        """The model with whichever head it has, before any question is known."""
        is_stock_chooser = any(name.endswith("MultipleChoice") for name in self.config.architectures or ())
        model = self.model(has_blanks=not is_stock_chooser)
        model.choose_answering_rule(self.options.scoring or self.record.get("scoring"))
        return model

    def _network(self, task: str, **config: Any) -> tuple[Any, set[str]]:
        """The stock model for `task` in fp32, and its modules that the checkpoint had no weights for."""
        if task and type(self.config) not in _auto_class(task)._model_mapping and not self.options.trust_remote_code:
            raise ModelError(f"{self.name} is a {self.config.model_type} model, which has no {task} class.")
        with self._loading():
            network, report = _auto_class(task).from_pretrained(
                self.name,
                dtype=torch.float32,
                use_kernels=False,  # they would be fetched from the Hub at the first step, and XLA crashes on them
                output_loading_info=True,
                ignore_mismatched_sizes=True,
                **self._hub,
                **config,
            )
        missing = {*report["missing_keys"], *(mismatch[0] for mismatch in report["mismatched_keys"])}
        prefix = "" if network.base_model is network else f"{network.base_model_prefix}."
        if lost := sorted(name for name in missing if name.startswith(prefix) and "pooler" not in name):
            raise ModelError(f"{self.name} lacks {len(lost)} of its encoder's weights, such as {lost[0]}.")
        return network, {name.rpartition(".")[0] for name in missing}

    def _masked_lm(self) -> Any | None:
        """The masked LM, if its head was trained. A random one would answer, and say nothing of it."""
        if type(self.config) not in _auto_class("MaskedLM")._model_mapping and not self.options.trust_remote_code:
            return None
        network, untrained = self._network("MaskedLM")
        return None if untrained else network

    def required_masked_lm(self, purpose: str) -> Any:
        if (network := self._masked_lm()) is not None:
            return network
        raise ModelError(
            f"{self.name} has no trained masked-LM head, so it cannot {purpose}. Choose a model that has one, such as "
            "FacebookAI/roberta-base or answerdotai/ModernBERT-base."
        )

    def load_scorer(self, model: ChoiceModel) -> set[str]:
        """Load our own head, if this checkpoint has the one that `model` needs. Returns what stays untrained."""
        if (self.record.get("layout"), self.record.get("pooling")) != (model.settings.layout, model.settings.pooling):
            return {"scorer"}
        with self._loading():
            weights = load_file(cached_file(self.name, HEADS_FILE, revision=self.options.model_revision))
        return {"scorer"} if "scorer.1.weight" in model.load_state_dict(weights, strict=False).missing_keys else set()

    @contextmanager
    def _loading(self) -> Iterator[None]:
        # transformers would print a table of missing weights; we act on it instead.
        verbosity = transformers.logging.get_verbosity()
        transformers.logging.set_verbosity_error()
        try:
            yield
        except McqaError:
            raise
        except (OSError, ValueError, ImportError, SafetensorError) as error:
            hint = " If you trust its code, pass --trust_remote_code." if "trust_remote_code" in str(error) else ""
            raise ModelError(f"Cannot load {self.name}: {' '.join(str(error).split())[:400]}{hint}") from error
        finally:
            transformers.logging.set_verbosity(verbosity)


def _auto_class(task: str) -> Any:
    return getattr(transformers, f"AutoModelFor{task}" if task else "AutoModel")


def resolve_settings(given: ScoringOptions, record: dict[str, Any], layout: str) -> ScoringOptions:
    """What was asked for, else what the model recorded for this layout, else the default."""
    asked = {name: value for name, value in asdict(pick(ScoringOptions, given)).items() if value is not None}
    settings = pick(ScoringOptions, (record if record.get("layout") == layout else {}) | asked | {"layout": layout})
    unused = {"cloze": ("pooling", "question_prefix", "choice_prefix"), "text": tuple(asked.keys() - {"layout"})}
    for name in unused.get(layout, ("scoring",)):
        if asked.get(name) and name != "max_seq_length":
            raise SettingsError(f"--{name} does not apply to the {layout} layout. Drop it, or choose another --layout.")
    if layout == "joint" and settings.pooling not in (None, "choice_mean"):
        raise SettingsError("The joint layout has no start token for each choice, so its --pooling is choice_mean.")
    if layout == "cloze":
        return replace(settings, scoring=settings.scoring or "left_to_right")
    return replace(settings, pooling=settings.pooling or {"pair": "native", "joint": "choice_mean"}.get(layout))


def wrap(network: Any, settings: ScoringOptions, packing: bool) -> ChoiceModel:
    """Our model around a stock one, with its length limit settled."""
    positions = getattr(network.config, "max_position_embeddings", -1)
    limit = positions - position_offset(network.base_model) if positions > 0 else None
    length = settings.max_seq_length or min(limit or DEFAULT_MAX_LENGTH, DEFAULT_MAX_LENGTH)
    if limit and length > limit:
        raise SettingsError(f"--max_seq_length is {length}, but {network.name_or_path} takes {limit} tokens at most.")
    return ChoiceModel(network, replace(settings, max_seq_length=length), packing)


def require_trained(model: ChoiceModel) -> None:
    if model.untrained:
        raise ModelError(
            f"{model.name_or_path} has no trained head for the {model.settings.layout} layout (it lacks "
            f"{', '.join(sorted(model.untrained))}), so it would answer at random. Fine-tune it with hf-mcqa train."
        )
