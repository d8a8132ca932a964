"""The page: one file with its data, style and script inside."""

import base64
import html
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hf_mcqa.data.writing import render_template
from hf_mcqa.explain.words import Word


@dataclass(frozen=True)
class Page:
    html: str

    def _repr_html_(self) -> str:
        """In a notebook, a frame keeps the page's style and script apart from the notebook's."""
        frame = '<iframe sandbox="allow-scripts" style="width:100%;height:720px;border:0" srcdoc="{}"></iframe>'
        return frame.format(html.escape(self.html))


def packed_shades(maps: np.ndarray, words: list[Word], specials: list[int]) -> str:
    """[kinds, layers, heads, tokens] as base64 bytes [kinds, layers, heads, words + 2].

    Each head has the square root of each word's share, of the special tokens' share, and of its total relative to the
    layer's largest, times 255. Square roots keep small shares apart.
    """
    membership = np.zeros((maps.shape[-1], len(words) + 1), dtype=np.float32)
    for column, positions in enumerate([*(word.positions for word in words), specials]):
        membership[positions, column] = 1
    sums = maps @ membership
    totals = sums.sum(-1, keepdims=True).clip(1e-20)
    shares = np.concatenate([sums / totals, totals / totals.max(-2, keepdims=True)], axis=-1)
    return base64.b64encode(np.rint(255 * np.sqrt(shares)).astype(np.uint8).tobytes()).decode()


def render(data: dict[str, Any]) -> Page:
    return Page(render_template(Path(__file__).with_name("page.html"), data=data))
