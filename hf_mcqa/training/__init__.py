"""Fine-tuning: the trainer, its loss terms, and what keeps a run safe."""

from hf_mcqa.imports import lazy_exports

__all__, __getattr__ = lazy_exports(
    __name__,
    {
        "arguments": ["MultipleChoiceArguments"],
        "pretraining": ["run_pretraining"],
        "run": ["run_training"],
        "trainer": ["MultipleChoiceTrainer"],
    },
)
