"""Retrieved knowledge: a BM25 index of sentences, and evidence from it for each choice."""

from hf_mcqa.imports import lazy_exports

__all__, __getattr__ = lazy_exports(
    __name__, {"building": ["run_index"], "evidence": ["run_retrieve"], "index": ["SentenceIndex"]}
)
