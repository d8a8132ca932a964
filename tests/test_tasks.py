"""A task is one object, and one engine scores for all."""

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
import torch
import transformers

import hf_mcqa
from hf_mcqa import DataCollatorForChoices, MultipleChoiceArguments, MultipleChoiceTrainer, Predictor, Question
from hf_mcqa.batching.examples import Example, Read
from hf_mcqa.explain import run_explain
from hf_mcqa.modeling import heads
from hf_mcqa.modeling.task import Task
from hf_mcqa.tasks import TASKS

from equalities import DESCENT, assert_same, trained_weights
from tiny import PACKED, SAMPLE, cloze_questions, mixed_questions, write_questions


@dataclass(frozen=True)
class ListTask(Task):
    """A toy: the choices follow the stem in one sequence, and each is scored at its first token."""

    name = "list"

    def encode(self, questions, tokenize):
        examples = []
        for question in questions:
            ids = tokenize([question.stem, *question.choices])
            text, reads = ids[question.stem], []
            for choice, words in enumerate(question.choices):
                reads.append(Read(0, len(tokenize.single.specials[0]) + len(text), 0, choice, 1.0))
                text += ids[words]
            examples.append(Example([tokenize.single.fill(text)], reads, len(reads)))
        return examples

    def make_head(self, network):
        return heads.linear_head(network)

    def score(self, model, batch):
        return heads.own_head_scores(model, heads.mean_of_reads(model, batch))


@pytest.mark.parametrize("lora", [False, True])
def test_a_new_task_gets_training_vat_lora_saving_and_prediction(train, command, monkeypatch, tmp_path, lora):
    monkeypatch.setitem(TASKS, "list", ListTask)
    file = write_questions(tmp_path / "q.jsonl", SAMPLE[:16])
    flags = {"layout": "list", "vat_eps": 0.1, "mlm_alpha": 0.01, "use_peft": lora, "learning_rate": 5e-3}
    outcome = train(train_file=file, validation_file=file, max_steps=60, **flags)
    assert outcome.status == 0, outcome.err
    assert float(re.search(r"'vat_loss': '([^']+)'", outcome.err)[1]) > 0
    assert Path("run/adapter").exists() == lora
    saved = [json.loads(line) for line in Path("run/eval_predictions.jsonl").read_text().splitlines()]
    answers = command("predict", "--model_name_or_path", "run", "--test_file", file, "--dtype", "float32").rows
    assert sum(answer["prediction"] == q.label for answer, q in zip(answers, SAMPLE, strict=False)) >= 14
    for answer, row in zip(answers, saved, strict=True):
        assert answer["probabilities"] == pytest.approx(row["probabilities"], abs=1e-3)
    assert SAMPLE[0].choices[0] in run_explain("run", SAMPLE[:1]).html


def test_nothing_outside_the_tasks_compares_a_layouts_or_a_poolings_name():
    names = "|".join([*TASKS, "native", "last4", "choice_mean"])
    comparison = re.compile(rf"""(layout|pooling|name)\)? (==|!=|in|not in) [(\[]?["']({names})["']""")
    package = Path(hf_mcqa.__file__).parent
    found = {file.parent.name for file in package.rglob("*.py") if comparison.search(file.read_text("utf-8"))}
    assert found == {"tasks"}


@pytest.mark.parametrize("scoring", [None, "in_context", "one_pass"])
def test_the_trainer_and_the_predictor_score_alike_before_and_after_training(trainer_for, scoring):
    questions = [Question("Fish live in ___ all day.", ["water", "the", "you"], 0), *cloze_questions()]
    trainer = trainer_for(questions=questions, max_steps=1, scoring=scoring)
    for _ in ("before", "after"):
        trainer.save_model()
        answers = Predictor.from_pretrained(trainer.args.output_dir, dtype="float32").predict(questions)
        for answer, scores in zip(answers, trainer.predict(questions).predictions, strict=True):
            assert answer.scores == pytest.approx(scores[: len(answer.scores)].tolist(), abs=1e-4)
        trainer.train()


@pytest.mark.parametrize("changes", ["questions", "labels"])
def test_a_subclass_of_a_collator_affects_training(tiny, tmp_path, changes):
    def always_first(questions):
        return [replace(question, label=0) for question in questions]

    class Biased(DataCollatorForChoices):
        def __call__(self, features):
            if changes == "questions":
                return super().__call__(always_first(features))
            batch = super().__call__(features)
            return batch | {"labels": torch.zeros_like(batch["labels"])}

    def trainer(collator, questions):
        args = MultipleChoiceArguments(str(tmp_path), max_steps=2, bf16=False, vat_eps=1.0, vat_xi=1.0, **DESCENT)
        return MultipleChoiceTrainer(tiny(), args.changed(layout=None if collator else "pair"), collator, questions)

    biased = trainer(Biased(transformers.AutoTokenizer.from_pretrained(tiny())), mixed_questions())
    assert_same(trained_weights(biased), trained_weights(trainer(None, always_first(mixed_questions()))))
    assert not biased.predict(mixed_questions()).label_ids.any()


def test_a_question_is_checked_once_and_tokenized_once(train, tmp_path, monkeypatch):
    file = write_questions(tmp_path / "q.jsonl", SAMPLE[:20])
    checked, tokenized = [], []
    check, encode = Question.__post_init__, transformers.BertTokenizer.__call__

    def counted_check(question):
        checked.append(question.stem)
        check(question)

    def counted_encode(tokenizer, texts, *others, **options):
        tokenized.extend(texts)
        return encode(tokenizer, texts, *others, **options)

    monkeypatch.setattr(Question, "__post_init__", counted_check)
    monkeypatch.setattr(transformers.BertTokenizer, "__call__", counted_encode)
    assert train(train_file=file, max_steps=None, eval_strategy="epoch", vat_eps=1, mlm_alpha=0.1).status == 0
    prompts = [f"Q: {q.stem} A: {q.choices[0]}." for q in SAMPLE[:20]]
    assert {checked.count(q.stem) for q in SAMPLE[:20]} == set(map(tokenized.count, prompts)) == {1}


def test_in_a_large_file_every_truncated_question_is_still_counted(train, tmp_path, monkeypatch):
    monkeypatch.setattr("hf_mcqa.training.intake._ALWAYS_SURVEYED", 2)
    long = [Question("? " * 200, ["a", "b"], 0), Question("?" * 150, ["?" * 150, "b"], 0)]
    file = write_questions(tmp_path / "q.jsonl", [*SAMPLE[:8], *long])
    assert "2 of 10 questions are longer" in train(train_file=file, validation_split=0, max_seq_length=200).err


@pytest.mark.parametrize("family", ["bert", "roberta", "electra"])
def test_joint_equals_a_stock_encoder_under_a_mask_written_by_hand(trainer_for, tiny, family):
    trainer, question = trainer_for(family, layout="joint"), Question("Where do fish live?", ["in water", "up trees"])
    tokenizer = trainer.processing_class
    pairs = [tokenizer(question.stem, choice, return_token_type_ids=True) for choice in question.choices]
    lengths = [len(tokenizer.tokenize(choice)) for choice in question.choices]
    trunk = len(pairs[0].input_ids) - lengths[0] - 1
    # (id, type, position, which choice or None)
    tokens = [(pairs[0].input_ids[at], pairs[0].token_type_ids[at], at, None) for at in range(trunk)]
    for choice, pair in enumerate(pairs):
        tokens += [
            (pair.input_ids[at], pair.token_type_ids[at], at, choice) for at in range(trunk, len(pair.input_ids))
        ]
    ids, types, positions, owners = zip(*tokens, strict=True)
    mask = [[0.0 if None in (one, other) or one == other else -1e9 for other in owners] for one in owners]
    hidden = transformers.AutoModel.from_pretrained(tiny(family), attn_implementation="eager")(
        input_ids=torch.tensor([ids]),
        token_type_ids=torch.tensor([types]),
        position_ids=torch.tensor([positions]) + (2 if family == "roberta" else 0),
        attention_mask=torch.tensor([[mask]]),
    ).last_hidden_state[0]
    means = torch.stack([hidden[owners.index(choice) :][:length].mean(0) for choice, length in enumerate(lengths)])
    scores = trainer.predict([*mixed_questions(3), question]).predictions[-1, :2]
    assert scores.tolist() == pytest.approx(trainer.model.scorer(means).flatten().tolist(), abs=1e-5)


@pytest.mark.parametrize("family", PACKED)
def test_with_one_choice_hidden_joint_equals_the_stock_encoder_on_a_pair(trainer_for, family):
    """With a single branch the tree is a plain sequence, so every architecture's own padded pass is the oracle."""
    joint, pair = (
        trainer_for(family, packing=on, layout=name, pooling="choice_mean")
        for on, name in ((True, "joint"), (False, "pair"))
    )
    question = Question(SAMPLE[0].stem, ["in the water", "no"])
    question.choices = question.choices[:1]
    scores = [trainer.model(**trainer.data_collator([question])).logits for trainer in (joint, pair)]
    torch.testing.assert_close(*scores, atol=1e-5, rtol=1e-4)
