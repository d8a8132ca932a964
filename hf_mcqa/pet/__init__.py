"""PET and iPET (Schick and Schütze 2021): a classifier from a few labels, or none."""

from hf_mcqa.imports import lazy_exports

__all__, __getattr__ = lazy_exports(
    __name__, {"options": ["PetOptions"], "run": ["run_pet"], "task_file": ["load_task"]}
)
