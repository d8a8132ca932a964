"""Loading a stock network from a name or a folder, knowing which of its weights were ever trained."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase
from transformers.utils import cached_file

from hf_mcqa.errors import McqaError, ModelError
from hf_mcqa.modeling.adapters import Base, load_adapter
from hf_mcqa.modeling.decoders import is_decoder, set_precision
from hf_mcqa.modeling.task import BARE_ENCODER, CAUSAL_LM, MASKED_LM
from hf_mcqa.runs.model_folder import (
    DECODER_ADAPTER_CONFIG,
    HEADS_FILE,
    KEY,
    find_saved_settings,
    read_model_json,
    read_saved_settings,
)
from hf_mcqa.runs.record import RUN_FILE


class NoMaskedLmHead(ModelError):
    """The checkpoint's masked-LM head is missing. A random one would answer, and say nothing of it."""

    def __init__(self, name: str) -> None:
        super().__init__(
            f"{name} has no trained masked-LM head, which cloze questions, PET, pretraining and --mlm_alpha need. "
            "Choose a model that has one, such as FacebookAI/roberta-base or answerdotai/ModernBERT-base."
        )


class ModelSource:
    """A model's name or folder, and the parts that can be loaded from it."""

    def __init__(self, name: str, revision: str | None = None, trust_remote_code: bool = False) -> None:
        self.name, self._revision, self._is_trusted = name, revision, trust_remote_code
        self._hub = {"revision": revision, "trust_remote_code": trust_remote_code}
        if name.startswith((".", "/", "~")) and not Path(name).is_dir():
            raise ModelError(f"There is no model folder {name}.")
        stored = read_model_json(name, "config.json", revision)
        # Offline, asking the Hub for a file that is not there takes half a minute.
        may_be_adapter = not stored or KEY in stored or Path(name).is_dir()
        self._adapter = read_model_json(name, DECODER_ADAPTER_CONFIG, revision) if may_be_adapter else {}
        #: Where the stock network is: for an adapter that is stored alone, in the model under it.
        self._stock, self._stock_hub = name, self._hub
        if self._adapter and not stored:
            self._stock = self._adapter.get("base_model_name_or_path") or "."
            self._stock_hub = self._hub | {"revision": self._adapter.get("revision")}
            if self._stock.startswith((".", "/")) and not Path(self._stock, "config.json").exists():
                raise ModelError(
                    f"{name} is an adapter, and the model under it is not found. Say where that is now, as "
                    f"base_model_name_or_path in its {DECODER_ADAPTER_CONFIG}."
                )
        if stored and Path(name, RUN_FILE).exists() and not any(Path(name).glob("model*.safetensors")):
            raise ModelError(f"The run {name} has no weights. A study keeps them only with --keep_weights.")
        with self._loading():
            self.config = transformers.AutoConfig.from_pretrained(self._stock, **self._stock_hub)
        if self._adapter and not is_decoder(self.config):
            raise ModelError(f"{name} is an encoder's adapter. Name the folder in which it is merged.")
        self.saved_settings = find_saved_settings(name, revision) if self._adapter else read_saved_settings(self.config)

    def base(self) -> Base:
        """Where the stock network is, in a way that holds from any other folder, and at any later time."""
        if Path(self._stock).is_dir():
            return Base(str(Path(self._stock).resolve()))
        with self._loading():
            snapshot = Path(cached_file(self._stock, "config.json", revision=self._stock_hub["revision"])).parent
        return Base(self._stock, commit=snapshot.name)

    def tokenizer(self) -> PreTrainedTokenizerBase:
        is_own = not self._adapter or read_model_json(self.name, "tokenizer_config.json", self._revision)
        name, hub = (self.name, self._hub) if is_own else (self._stock, self._stock_hub)
        with self._loading():
            tokenizer = transformers.AutoTokenizer.from_pretrained(name, config=self.config, **hub)
        if len(tokenizer) <= len(set(tokenizer.all_special_ids)):  # built from nothing when its files are missing
            raise ModelError(f"{self.name} has no tokenizer files.")
        return tokenizer

    def network(
        self, stock_class: str, decoder_dtype: torch.dtype = torch.float32, **config: Any
    ) -> tuple[PreTrainedModel, set[str]]:
        """The stock model, and its modules that the checkpoint had no weights for. All but a decoder LM is in fp32."""
        dtype = decoder_dtype if stock_class == CAUSAL_LM else torch.float32
        if self._adapter and stock_class != CAUSAL_LM:
            raise ModelError(f"{self.name} is a decoder's adapter, which only the causal layout reads.")
        if getattr(self.config, "attn_logit_softcapping", None):
            config["attn_implementation"] = "eager"  # SDPA cannot cap
        loader = getattr(transformers, "AutoModel" if stock_class == BARE_ENCODER else f"AutoModelFor{stock_class}")
        if type(self.config) not in loader._model_mapping and not self._is_trusted:
            if stock_class == MASKED_LM:
                raise NoMaskedLmHead(self.name)
            raise ModelError(f"{self.name} is a {self.config.model_type} model, which has no {loader.__name__} class.")
        with self._loading():
            network, report = loader.from_pretrained(
                self._stock,
                dtype=dtype,
                use_kernels=False,  # they would be fetched from the Hub at the first step, and XLA crashes on them
                output_loading_info=True,
                ignore_mismatched_sizes=True,
                **self._stock_hub,
                **config,
            )
        missing = {*report["missing_keys"], *(mismatch[0] for mismatch in report["mismatched_keys"])}
        prefix = "" if network.base_model is network else f"{network.base_model_prefix}."
        if lost := sorted(name for name in missing if name.startswith(prefix) and "pooler" not in name):
            raise ModelError(f"{self.name} lacks {len(lost)} of its weights, such as {lost[0]}.")
        if missing and stock_class == MASKED_LM:
            raise NoMaskedLmHead(self.name)
        if missing and stock_class == CAUSAL_LM:
            raise ModelError(f"{self.name} has no trained language-model head, so it would answer at random.")
        if self._adapter:
            self._add_adapter(network)
        if stock_class == CAUSAL_LM:
            set_precision(network, dtype)
        return network, {name.rpartition(".")[0] for name in missing}

    def _add_adapter(self, network: PreTrainedModel) -> None:
        try:
            with self._loading():
                load_adapter(network, self.name, self._revision)
        except RuntimeError as error:
            raise ModelError(f"The adapter {self.name} does not fit {self._stock}. {error}") from error
        network.name_or_path = self.name

    def own_heads(self) -> dict[str, Tensor]:
        """The weights of our own heads."""
        with self._loading():
            return load_file(cached_file(self.name, HEADS_FILE, revision=self._revision))

    @contextmanager
    def _loading(self) -> Iterator[None]:
        """Turn a failure into a message, and silence transformers' table of missing weights: we act on it instead."""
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
