"""Where the model looked, as a web page."""

from hf_mcqa.imports import lazy_exports

__all__, __getattr__ = lazy_exports(__name__, {"page": ["Page"], "run": ["run_explain"]})
