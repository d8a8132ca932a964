"""PET's ensemble, and iPET's generations of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from tqdm import tqdm

from hf_mcqa.data import Question
from hf_mcqa.pet.members import Member, Members
from hf_mcqa.pet.options import PetOptions
from hf_mcqa.pet.selection import draw_by_label, draw_confident, mean_logits, pick_teachers, quotas
from hf_mcqa.pet.task_file import TaskFile

_FIRST_SIZE = 10
_POOL_SHARE = 0.25


@dataclass
class Generation:
    #: How many examples each member was trained on; 0 for the untrained patterns.
    size: int
    members: list[Member]
    #: Each member's pattern's accuracy on the labelled examples, before training.
    weights: list[float]

    def logits(self, name: str, weighted: bool, centred: bool, among: Sequence[int] | None = None) -> np.ndarray:
        """The mean logits on the set `name`."""
        among = range(len(self.members)) if among is None else among
        tables = [self.members[index].scores for index in among]
        scores = [table[name] - table["pool"].mean(0) if centred else table[name] for table in tables]
        return mean_logits(scores, [self.weights[index] if weighted else 1.0 for index in among])


def generation_sizes(options: PetOptions, labelled: int, pool: int, classes: int) -> list[int]:
    """The size of each trained generation's training sets."""
    if options.method != "ipet":
        return [labelled] if options.method == "pet" and pool else []
    sizes = [labelled or min(max(_FIRST_SIZE, classes), pool)]
    while len(sizes) < (options.generations or 1_000):
        size = min(round(sizes[-1] * options.growth), labelled + pool)
        if options.generations is None and len(sizes) > 1 and (size > _POOL_SHARE * pool or size == sizes[-1]):
            break
        sizes.append(size)
    return sizes


def score_untrained(
    task: TaskFile, members: Members, labelled: Sequence[Question], validation: Sequence[Question], labels_pool: bool
) -> Generation:
    """The patterns as they are. They score the pool only if nothing better will."""
    scored = {"labelled": labelled, "validation": validation} | ({"pool": members.pool} if labels_pool else {})
    untrained = [members.get(prompt, (), 0, scored) for prompt in tqdm(task.prompts, desc="Patterns", unit="pattern")]
    labels = np.array([question.label for question in labelled])
    accuracies = [float((m.scores["labelled"].argmax(-1) == labels).mean()) if labelled else 1.0 for m in untrained]
    return Generation(0, untrained, accuracies)


def train_generations(
    task: TaskFile,
    members: Members,
    untrained: Generation,
    labelled: Sequence[Question],
    validation: Sequence[Question],
    sizes: list[int],
    seed: int,
) -> list[Generation]:
    """The `untrained` patterns, then a generation for each of `sizes`."""
    if not sizes:
        return [untrained]
    options, pool = members.options, members.pool
    prompts = [prompt for prompt in task.prompts for _ in range(options.repetitions)]
    labels, generations = np.array([question.label for question in labelled]), [untrained]
    with tqdm(total=len(sizes) * len(prompts), desc="Members", unit="member") as progress:
        for number, size in enumerate(sizes):
            trained = []
            for index, prompt in enumerate(prompts):
                rng = np.random.default_rng((seed, number, index))
                own = index if number else index // options.repetitions
                added = _self_labelled(task, options, generations[-1], own, labels, size, rng)
                training = [*labelled, *(replace(pool[at], label=label) for at, label in sorted(added.items()))]
                trained.append(
                    members.get(prompt, training, int(rng.integers(2**31)), {"pool": pool, "validation": validation})
                )
                progress.update()
            generations.append(Generation(size, trained, np.repeat(untrained.weights, options.repetitions).tolist()))
    return generations


def _self_labelled(
    task: TaskFile,
    options: PetOptions,
    teachers: Generation,
    member: int,
    labels: np.ndarray,
    size: int,
    rng: np.random.Generator,
) -> dict[int, int]:
    """{pool index: label} for the examples that bring a member's training set up to `size`."""
    if size <= len(labels):
        return {}
    among = pick_teachers(member, len(teachers.members), rng)
    logits = teachers.logits("pool", options.ensemble == "weighted", bool(options.centre_logits), among)
    if task.form is None:
        return draw_confident(logits, size - len(labels), rng)
    classes = len(task.form.labels)
    proportions = np.bincount(labels, minlength=classes) if len(labels) else np.ones(classes)
    return draw_by_label(logits, quotas(size - len(labels), proportions), rng, is_first=teachers.size == 0)
