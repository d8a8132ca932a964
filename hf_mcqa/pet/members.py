"""PET's members: one masked LM for each pattern. Their scores are kept, so none is ever trained twice."""

import gc
import json
import math
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors.numpy import load_file, save_file
from transformers import PrinterCallback

from hf_mcqa.batching.tokens import TextTokenizer
from hf_mcqa.data import Question
from hf_mcqa.data.store import fingerprint
from hf_mcqa.data.writing import replacing
from hf_mcqa.inference.options import PredictOptions
from hf_mcqa.inference.predictor import answering_engine
from hf_mcqa.modeling.model import ABSENT, ChoiceModel
from hf_mcqa.modeling.saving import replacing_model
from hf_mcqa.pet.options import PetOptions
from hf_mcqa.runs.identity import LATER_FLAGS, NO_LORA, RELATIVE
from hf_mcqa.tasks.building import load_for, open_source
from hf_mcqa.tasks.pattern import PatternTask
from hf_mcqa.tasks.pattern_text import Prompt
from hf_mcqa.training.arguments import MultipleChoiceArguments
from hf_mcqa.training.options import TrainOptions
from hf_mcqa.training.trainer import MultipleChoiceTrainer

FORMAT = 1
_EPOCHS, _FEWEST_STEPS, _MOST_STEPS = 3, 30, 250
_LEARNING_RATE, _LORA_LEARNING_RATE = 1e-5, 1e-4
#: A member trains quietly, by steps, and none of the classifier's settings reach it.
_MEMBER_FLAGS: dict[str, Any] = {
    "layout": None,
    "scoring": None,
    "prompt": None,
    "pooling": None,
    "question_prefix": None,
    "choice_prefix": None,
    "gradient_accumulation_steps": 1,
    "num_train_epochs": 1.0,
    "freeze_embeddings": True,
    "save_strategy": "no",
    "eval_strategy": "no",
    "logging_strategy": "no",
    "eval_on_start": False,
    "load_best_model_at_end": False,
    "early_stopping_patience": None,
    "disable_tqdm": True,
    "report_to": "none",
    "push_to_hub": False,
    "stop_on_collapse": False,
}


def member_settings(args: MultipleChoiceArguments) -> dict[str, Any]:
    """The settings that a member's name is a digest of. Format 1 took in flags that decide nothing; they are held at
    their defaults, so that members keep their names whatever flags come and go."""
    frozen = json.loads(Path(__file__).with_name("member_settings.json").read_text(encoding="utf-8"))
    ours = {name: getattr(args, name) for name in frozen if name in TrainOptions.__dataclass_fields__}
    identity = {name: value for name, value in args.identity().items() if name not in (*LATER_FLAGS, NO_LORA)}
    if identity["vat_scale"] != RELATIVE:
        del identity["vat_scale"]
    return frozen | ours | identity


class _MemberTask(PatternTask):
    def saved_settings(self) -> dict[str, Any]:
        """None: a member is saved as a plain masked LM, which any command can start from."""
        return {}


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
        usual_rate = _LORA_LEARNING_RATE if args.use_peft else _LEARNING_RATE
        self.args = args.changed(
            max_seq_length=args.max_seq_length or self.MAX_LENGTH,
            learning_rate=options.member_learning_rate or usual_rate,
            per_device_train_batch_size=options.member_batch_size,
            **_MEMBER_FLAGS,
        )
        self.source = open_source(self.args.model_name_or_path, self.args.options)
        self.tokenize = TextTokenizer(self.source.tokenizer())

    def task(self, prompt: Prompt) -> PatternTask:
        return _MemberTask.of(prompt, self.tokenize, self.args.max_seq_length)

    def steps(self, examples: int) -> int:
        by_epochs = math.ceil(_EPOCHS * examples / self.options.member_batch_size)
        return self.options.member_steps or min(max(by_epochs, _FEWEST_STEPS), _MOST_STEPS)

    def get(
        self, prompt: Prompt, training: Sequence[Question], seed: int, scored: dict[str, Sequence[Question]]
    ) -> Member:
        """Train on `training`, if there is any, and score each set in `scored`; or recall having done so."""
        args = self.args.changed(seed=seed, max_steps=self.steps(len(training)))
        sets = {"training": training, "companions": self._companions(training)} | scored
        settings = member_settings(args) | {"layout": "cloze", "scoring": "one_pass"}  # as format 1 has them
        contents = [(name, fingerprint((q.to_dict(), q.columns) for q in part)) for name, part in sets.items()]
        key = fingerprint([FORMAT, settings, asdict(prompt), *contents])
        file, weights = self.folder / f"{key}.safetensors", self.folder / key
        wants_weights = bool(training) and self.options.keep_members
        if not file.exists() or (wants_weights and not (weights / "model.safetensors").exists()):
            model = self._train(prompt, training, args) if training else self._untrained(prompt)
            if wants_weights:
                with replacing_model(weights) as scratch:
                    model.save_pretrained(scratch)
                    self.tokenize.tokenizer.save_pretrained(scratch)
            scores = self._score(model, scored)
            with replacing(file) as scratch:
                save_file(scores, scratch)
            del model
            gc.collect()  # a trainer refers to itself, so its model would linger beside the next one
        return Member(prompt, load_file(file))

    def _companions(self, training: Sequence[Question]) -> Sequence[Question]:
        return self.pool if training and (self.args.options.uses_vat or self.args.mlm_alpha) else ()

    def _untrained(self, prompt: Prompt) -> ChoiceModel:
        return load_for(self.task(prompt), self.source, self.args.options)

    def _train(self, prompt: Prompt, training: Sequence[Question], args: MultipleChoiceArguments) -> ChoiceModel:
        with tempfile.TemporaryDirectory() as scratch:
            trainer = MultipleChoiceTrainer(
                self._untrained(prompt),
                args.with_output_dir(Path(scratch)),
                train_dataset=training,
                processing_class=self.tokenize.tokenizer,
                unlabeled_dataset=self._companions(training) or None,
            )
            trainer.remove_callback(PrinterCallback)
            trainer.train()
        return trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False)

    def _score(self, model: ChoiceModel, sets: dict[str, Sequence[Question]]) -> dict[str, np.ndarray]:
        options = PredictOptions(device=str(self.args.device), dtype=self.args.dtype)
        engine = answering_engine(model, self.tokenize.tokenizer, options)
        tables = {}
        for name, questions in sets.items():
            width = max((len(question.choices) for question in questions), default=1)
            tables[name] = np.full((len(questions), width), ABSENT, dtype=np.float32)
            for row, (_, (scores, _), _) in zip(tables[name], engine.stream(questions), strict=True):
                row[: len(scores)] = scores
        return tables
