"""PET's own flags. The training flags beside them apply to the final model."""

from dataclasses import dataclass

from hf_mcqa.options import Options, option

NO_SENTENCE_MODEL = "none"


@dataclass(frozen=True)
class PetOptions(Options):
    task: str | None = option(
        None, "A task file, or agnews, yelp, yahoo, mnli, xstance, choices or cloze. Default: guessed from the data."
    )
    method: str = option(
        "pet",
        "patterns: no training. supervised: the labels alone. ipet also works with no labels.",
        ("patterns", "supervised", "pet", "ipet"),
    )
    num_labeled: int | None = option(None, "Draw this many labelled examples by --seed, evenly over labels.", minimum=0)
    max_unlabeled_samples: int | None = option(
        None, "Size of the unlabelled pool. Default: 250 a label on a CPU, else 2,500.", minimum=1
    )
    pattern_indices: str | None = option(None, "Use only these patterns, from 0 and comma-separated.")
    repetitions: int = option(1, "Members for each pair of pattern and verbalizer.", minimum=1)
    member_steps: int | None = option(None, "Default: three epochs, but from 30 to 250 steps.", minimum=1)
    member_learning_rate: float | None = option(None, "Default: 1e-5, or 1e-4 with LoRA.", minimum=0)
    member_batch_size: int = option(16, "Labelled examples in a member's batch.", minimum=1)
    ensemble: str = option(
        "weighted", "weighted: by each pattern's accuracy on the labels before training.", ("weighted", "uniform")
    )
    centre_logits: bool | None = option(
        None, "Subtract each label's mean logit over the pool. Default: if the task says it is `balanced`."
    )
    soft_label_temperature: float = option(2.0, "Temperature of the final classifier's targets.", minimum=0.01)
    generations: int | None = option(
        None, "iPET's generations. Default: while a quarter of the pool is not exceeded.", minimum=1
    )
    growth: float = option(5.0, "How many times larger each generation's training set is.", minimum=1)
    pretrain_steps: int = option(0, "Steps of masked-LM training on the pool, before anything else.", minimum=0)
    report_samples: int = option(300, "Validation examples that each member is scored on for the report.", minimum=1)
    keep_members: bool = option(False, "Also save each member's weights.")
    sentence_model: str | None = option(
        None,
        f"Its nearest centroids join the patterns; or {NO_SENTENCE_MODEL}. Default: MiniLM, if there is no --task.",
    )
