"""Is a gain real? Seeds, significance tests and ensembles."""

from hf_mcqa.imports import lazy_exports

__all__, __getattr__ = lazy_exports(
    __name__, {"comparison": ["run_compare"], "runs": ["run_ensemble"], "run": ["run_study"]}
)
