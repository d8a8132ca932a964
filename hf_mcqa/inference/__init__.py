"""Answering questions with a trained model or a plain masked LM."""

from hf_mcqa.imports import lazy_exports

__all__, __getattr__ = lazy_exports(
    __name__,
    {
        "commands": ["run_evaluate", "run_predict"],
        "inspection": ["run_inspect"],
        "options": ["PredictOptions"],
        "pipeline": ["register_pipeline"],
        "predictor": ["Predictor"],
    },
)
