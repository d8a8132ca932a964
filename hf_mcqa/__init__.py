"""Multiple-choice and cloze questions on Hugging Face's Trainer."""

from hf_mcqa.imports import lazy_exports

__version__ = "0.1.0"

__all__, __getattr__ = lazy_exports(
    __name__,
    {
        "data": ["Question", "ReadOptions", "load_questions"],
        "errors": ["DataError", "McqaError", "ModelError", "SettingsError", "TrainingError"],
        "inference": ["Predictor", "register_pipeline"],
        "runs.answers": ["Answer"],
        "tasks.collators": ["DataCollatorForChoices", "DataCollatorForCloze"],
        "training": ["MultipleChoiceArguments", "MultipleChoiceTrainer"],
    },
)
