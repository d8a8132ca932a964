"""A run's model card."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hf_mcqa import __version__
from hf_mcqa.data.writing import write_text

CARD_FILE = "README.md"
_SIGNATURE = "with hf-mcqa"


class Card(NamedTuple):
    #: What the model is loaded by: its repository, or its folder.
    name: str
    base_model: str
    data: Sequence[str]
    tag: str
    #: An example in Python.
    usage: str
    settings: Mapping[str, Any]
    metrics: Mapping[str, Any]

    def write(self, folder: Path) -> None:
        from huggingface_hub import ModelCard, ModelCardData

        header = ModelCardData(
            library_name="transformers",
            tags=["hf-mcqa", self.tag],
            base_model=None if is_local(self.base_model) else self.base_model,
        )
        results = {
            name: value
            for name, value in self.metrics.items()
            if name.startswith(("eval_", "train_")) and isinstance(value, int | float)
        }
        card = ModelCard.from_template(
            header,
            template_str=Path(__file__).with_name("card.md").read_text(encoding="utf-8"),
            name=self.name,
            base=_public(self.base_model),
            data="`, `".join(map(_public, self.data)),
            signature=_SIGNATURE,
            version=__version__,
            usage=self.usage,
            tables={"Results": results, "Settings": self.settings},
        )
        write_text(folder / CARD_FILE, str(card))


def is_our_card(file: Path) -> bool:
    """Whether `file` is a card that we wrote, edited since or not."""
    text = file.read_bytes() if file.is_file() else b""
    return text.startswith(b"---") and _SIGNATURE.encode() in text


def is_local(name: str) -> bool:
    """Whether `name` is a path, and not a name on the Hub."""
    path = Path(name).expanduser()
    return path.is_absolute() or path.exists()


def _public(name: str) -> str:
    """A Hub name, or the last part of a local path: the whole would say more about its owner than a card should."""
    return Path(name).resolve().name if is_local(name) else name
