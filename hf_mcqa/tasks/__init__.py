"""The tasks, one module each, and how a model gets its own. A new one needs its module and a line in `TASKS`."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from hf_mcqa.errors import SettingsError

if TYPE_CHECKING:
    from hf_mcqa.modeling.task import Task

#: Each value of --layout with its class, or with where that class is: --help must not load torch.
TASKS: dict[str, "str | type[Task]"] = {
    "pair": "hf_mcqa.tasks.pair:PairTask",
    "joint": "hf_mcqa.tasks.joint:JointTask",
    "cloze": "hf_mcqa.tasks.cloze:ClozeTask",
    "causal": "hf_mcqa.tasks.causal:CausalTask",
    "text": "hf_mcqa.tasks.text:TextTask",
    "pattern": "hf_mcqa.tasks.pattern:PatternTask",
    "centroids": "hf_mcqa.tasks.centroids:CentroidTask",
}
#: With none named or saved, the first of these that suits the flags and that the model can do.
DEFAULT_TASKS = ("cloze", "causal", "joint", "pair")


def task_class(name: str) -> "type[Task]":
    if name not in TASKS:
        raise SettingsError(f"There is no layout {name!r}: this hf-mcqa has {', '.join(TASKS)}.")
    entry = TASKS[name]
    return resolve_name(entry) if isinstance(entry, str) else entry
