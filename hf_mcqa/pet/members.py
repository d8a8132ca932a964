"""PET's members: one masked LM for each pattern. Their scores are kept, so none is ever trained twice."""

import gc
import json
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors.numpy import load_file, save_file
from transformers import PrinterCallback

from hf_mcqa.data import Question
from hf_mcqa.data.store import fingerprint
from hf_mcqa.data.writing import replacing
from hf_mcqa.encoding.collators import Collator
from hf_mcqa.inference.scoring import Scorer
from hf_mcqa.modeling.loading import Checkpoint
from hf_mcqa.modeling.model import ABSENT, ChoiceModel
from hf_mcqa.modeling.saving import replacing_model
from hf_mcqa.pet.options import PetOptions
from hf_mcqa.pet.patterns import pattern_collator
from hf_mcqa.pet.task import Prompt
from hf_mcqa.runs.identity import settings_identity
from hf_mcqa.training.arguments import MultipleChoiceArguments
from hf_mcqa.training.options import TrainOptions
from hf_mcqa.training.trainer import MultipleChoiceTrainer

FORMAT = 1
_EPOCHS, _FEWEST_STEPS, _MOST_STEPS = 3, 30, 250
_LEARNING_RATE = 1e-5


def member_settings(args: MultipleChoiceArguments) -> dict[str, Any]:
    """The settings that a member's name is a digest of. Format 1 took in flags that decide nothing; they are held at
    their defaults, so that members keep their names whatever flags come and go."""
    frozen = json.loads(Path(__file__).with_name("member_settings.json").read_text(encoding="utf-8"))
    ours = {name: getattr(args, name) for name in frozen if name in TrainOptions.__dataclass_fields__}
    return frozen | ours | settings_identity(args.to_dict(), args.world_size)


class Member(NamedTuple):
    prompt: Prompt
    #: Scores [examples, choices] on each named set of examples.
    scores: dict[str, np.ndarray]


class Members:
    MAX_LENGTH = 256

    def __init__(
        self, args: MultipleChoiceArguments, options: PetOptions, pool: Sequence[Question], folder: Path
    ) -> None:
        self.options, self.pool = options, pool
        self.folder = folder
        self.args = args.changed(
            **{
                "layout": "cloze",
                "scoring": "one_pass",
                "pooling": None,
                "question_prefix": None,
                "choice_prefix": None,
            },
            max_seq_length=args.max_seq_length or self.MAX_LENGTH,
            learning_rate=options.member_learning_rate or _LEARNING_RATE * (10 if args.use_peft else 1),
            per_device_train_batch_size=options.member_batch_size,
            **{"gradient_accumulation_steps": 1, "num_train_epochs": 1.0, "max_steps": -1, "freeze_embeddings": True},
            **{"save_strategy": "no", "eval_strategy": "no", "logging_strategy": "no", "load_best_model_at_end": False},
            **{"disable_tqdm": True, "report_to": "none", "push_to_hub": False, "stop_on_collapse": False},
            eval_on_start=False,
        )
        self.checkpoint = Checkpoint(self.args)
        self.tokenizer = self.checkpoint.tokenizer()

    def collator(self, prompt: Prompt, packing: bool = True) -> Collator:
        return pattern_collator(self.tokenizer, prompt, int(self.args.max_seq_length or self.MAX_LENGTH), packing)

    def steps(self, examples: int) -> int:
        by_epochs = -(-_EPOCHS * examples // self.options.member_batch_size)
        return self.options.member_steps or min(max(by_epochs, _FEWEST_STEPS), _MOST_STEPS)

    def get(
        self, prompt: Prompt, training: Sequence[Question], seed: int, scored: dict[str, Sequence[Question]]
    ) -> Member:
        """Train on `training`, if there is any, and score each set in `scored`; or recall having done so."""
        args = self.args.changed(seed=seed, max_steps=self.steps(len(training)))
        sets = {"training": training, "companions": self._companions(training)} | scored
        key = fingerprint(
            [FORMAT, member_settings(args), asdict(prompt)]
            + [(name, fingerprint((q.to_dict(), q.columns) for q in questions)) for name, questions in sets.items()]
        )
        file, weights = self.folder / f"{key}.safetensors", self.folder / key
        wants_weights = bool(training) and self.options.keep_members
        if not file.exists() or (wants_weights and not (weights / "model.safetensors").exists()):
            model = self._train(prompt, training, args) if training else self.checkpoint.model(has_blanks=True)
            if wants_weights:
                model.notes["pretrained_only"] = True  # a plain masked LM: the pattern is not part of it
                with replacing_model(weights) as scratch:
                    model.save_pretrained(scratch)
                    self.tokenizer.save_pretrained(scratch)
            scores = self._score(model, prompt, scored)
            with replacing(file) as scratch:
                save_file(scores, scratch)
            del model
            gc.collect()  # a trainer refers to itself, so its model would linger beside the next one
        return Member(prompt, load_file(file))

    def _companions(self, training: Sequence[Question]) -> Sequence[Question]:
        return self.pool if training and (self.args.uses_vat or self.args.mlm_alpha) else ()

    def _train(self, prompt: Prompt, training: Sequence[Question], args: MultipleChoiceArguments) -> ChoiceModel:
        with tempfile.TemporaryDirectory() as scratch:
            trainer = MultipleChoiceTrainer(
                args=args.changed(output_dir=scratch),
                data_collator=self.collator(prompt, args.packing),
                train_dataset=training,
                processing_class=self.tokenizer,
                unlabeled_dataset=self._companions(training) or None,
            )
            trainer.remove_callback(PrinterCallback)
            trainer.train()
        return trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False)

    def _score(self, model: ChoiceModel, prompt: Prompt, sets: dict[str, Sequence[Question]]) -> dict[str, np.ndarray]:
        dtype = "bfloat16" if self.args.bf16 else "float16" if self.args.fp16 else "float32"
        scorer, collator = Scorer(model, self.args.device, dtype), self.collator(prompt, model.packing)
        tables = {}
        for name, questions in sets.items():
            width = max((len(question.choices) for question in questions), default=1)
            tables[name] = np.full((len(questions), width), ABSENT, dtype=np.float32)
            for row, (_, scores, _) in zip(tables[name], scorer(questions, collator), strict=True):
                row[: len(scores)] = scores
        return tables
