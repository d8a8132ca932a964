"""One contract for every architecture: each fast path equals its plain one."""

from dataclasses import replace

import pytest
import torch
import transformers

from hf_mcqa import ModelError, Predictor
from hf_mcqa.training.losses import kl_divergence

from equalities import DESCENT, assert_same, first_batch, loss_and_gradients, trained_weights, vat_direction
from tiny import PACKED, PADDED, SAMPLE, TASKS, cloze_questions, mixed_questions


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("family", PACKED)
def test_packed_loss_and_gradients_equal_padded_ones(trainer_for, family, task):
    flags, questions = TASKS[task]
    packed, padded = (
        trainer_for(family, questions(), packing=on, vat_eps=1.0, mlm_alpha=0.5, **flags) for on in (True, False)
    )
    batch = first_batch(packed)
    assert "attention_mask" not in batch
    assert len(batch["input_ids"]) < len(batch["anchor_cells"])
    torch.testing.assert_close(
        packed.model(**batch).logits, padded.model(**first_batch(padded)).logits, atol=1e-4, rtol=1e-4
    )
    assert_same(loss_and_gradients(packed), loss_and_gradients(padded))


@pytest.mark.parametrize("family", [*PACKED, "xlnet", "mpnet"])
def test_a_pair_checkpoint_scores_the_same_in_the_stock_class(trainer_for, family):
    trainer = trainer_for(family, layout="pair", max_steps=2, mlm_alpha=0.1 * (family != "xlnet"))
    trainer.train()
    trainer.save_model()
    folder = trainer.args.output_dir
    stock, report = transformers.AutoModelForMultipleChoice.from_pretrained(folder, output_loading_info=True)
    assert not report["missing_keys"]
    assert not report["unexpected_keys"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    questions = mixed_questions()
    for question, answer in zip(
        questions, Predictor.from_pretrained(folder, dtype="float32").predict(questions), strict=True
    ):
        first = f"{question.context} {question.stem}".strip()
        inputs = tokenizer([first] * len(question.choices), list(question.choices), padding=True, return_tensors="pt")
        inputs = {k: v[None] for k, v in inputs.items() if k != "token_type_ids" or trainer.model.runner.uses_types}
        assert answer.scores == pytest.approx(stock(**inputs).logits[0].tolist(), abs=1e-4)


@pytest.mark.parametrize("family", [*PACKED, *PADDED])
def test_accumulated_batches_equal_one_large_batch(trainer_for, family):
    flags = DESCENT | {"max_steps": 1, "vat_eps": 1.0, "mlm_alpha": 0.5 * (family != "xlnet"), "unlabeled": SAMPLE}
    whole = trained_weights(trainer_for(family, per_device_train_batch_size=8, **flags))
    parts = trained_weights(trainer_for(family, per_device_train_batch_size=3, gradient_accumulation_steps=3, **flags))
    assert_same(whole, parts)


@pytest.mark.parametrize("xi", [0.0, 0.1])
@pytest.mark.parametrize("family", [*PACKED, *PADDED])
def test_the_adversarial_direction_raises_kl_far_more_than_a_random_one(trainer_for, family, xi):
    trainer = trainer_for(family, vat_eps=0.1, vat_xi=xi)
    model, batch = trainer.model.eval(), first_batch(trainer)
    clean = model(**batch).logits.detach()

    def rescore(delta):
        return model(**batch, perturbation=delta).logits

    found = vat_direction(trainer, batch)
    keyed = first_batch(trainer_for(family, vat_eps=0.1, vat_xi=0.1))  # only a probe's batch has noise keys
    by_chance = trainer.adversary.random_direction(keyed)
    assert kl_divergence(clean, rescore(0.1 * found)).sum() > 20 * kl_divergence(clean, rescore(0.1 * by_chance)).sum()
    for direction in (found, by_chance):
        assert not direction[batch["segment_ids"] == 0].any()
        lengths = [direction[batch["segment_ids"] == s].norm().item() for s in range(1, len(batch["anchor_cells"]) + 1)]
        assert lengths == pytest.approx([1.0] * len(lengths), abs=1e-4)


@pytest.mark.parametrize("family", PACKED)
def test_reordering_choices_changes_no_joint_score(trainer_for, family):
    trainer = trainer_for(family, layout="joint")
    questions = [
        replace(question, choices=[*question.choices[:1], "x y z " * 5, "no"], label=0)
        for question in mixed_questions()
    ]
    backwards = [replace(question, choices=question.choices[::-1]) for question in questions]
    scores, reversed_scores = (trainer.model(**trainer.data_collator(part)).logits for part in (questions, backwards))
    assert scores.std(-1).min() > 1e-4
    torch.testing.assert_close(scores, reversed_scores.flip(-1), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("task", TASKS)
def test_fixed_shapes_change_nothing(trainer_for, task):
    flags, questions = TASKS[task]
    fixed, free = (trainer_for("modernbert", questions(7), vat_eps=1.0, mlm_alpha=0.5, **flags) for _ in range(2))
    fixed.data_collator.batcher.fixed_shapes = True
    assert first_batch(fixed)["input_ids"].shape[1] == 128
    assert_same(loss_and_gradients(fixed), loss_and_gradients(free))


@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("family", ["roberta", "albert"])
def test_a_reloaded_model_scores_as_the_trained_one(trainer_for, family, task, lora):
    flags, questions = TASKS[task]
    trainer = trainer_for(
        family, questions(), max_steps=2, learning_rate=1e-2, use_peft=lora, vat_eps=1.0, mlm_alpha=0.1, **flags
    )
    trained_weights(trainer)
    trainer.save_model()
    answers = Predictor.from_pretrained(trainer.args.output_dir, dtype="float32").predict(questions())
    for answer, scores in zip(answers, trainer.predict(questions()).predictions, strict=True):
        assert answer.scores == pytest.approx(scores[: len(answer.scores)].tolist(), abs=1e-3)


@pytest.mark.parametrize("flags", [{"pooling": "last4"}, {"pooling": "choice_mean"}, {"layout": "joint"}])
def test_an_export_with_our_own_head_is_incomplete_in_the_stock_class(trainer_for, flags):
    trainer = trainer_for(**flags)
    trainer.save_model()
    _, report = transformers.AutoModelForMultipleChoice.from_pretrained(
        trainer.args.output_dir, output_loading_info=True
    )
    assert "classifier.weight" in report["missing_keys"]


def test_a_head_is_used_only_once_trained_and_only_with_its_own_layout(trainer_for):
    trainer = trainer_for(pooling="choice_mean", max_steps=1)
    trainer.save_model()
    with pytest.raises(ModelError, match="no trained head for the pair layout"):
        Predictor.from_pretrained(trainer.args.output_dir)
    trainer.train()
    trainer.save_model()
    with pytest.raises(ModelError, match="no trained head for the joint layout"):
        Predictor.from_pretrained(trainer.args.output_dir, layout="joint")


@pytest.mark.parametrize("pooling", ["last4", "choice_mean"])
def test_poolings_of_a_left_padded_model_do_not_depend_on_the_batch(trainer_for, pooling):
    trainer = trainer_for("xlnet", pooling=pooling)
    together = trainer.model(**trainer.data_collator(mixed_questions())).logits[0, :2]
    torch.testing.assert_close(
        together, trainer.model(**trainer.data_collator(mixed_questions(1))).logits[0], atol=1e-5, rtol=1e-4
    )


def test_joint_refuses_an_architecture_it_cannot_mask(trainer_for):
    with pytest.raises(ModelError, match="--layout pair"):
        trainer_for("xlnet", layout="joint")


@pytest.mark.parametrize("family", PACKED)
def test_bf16_prediction_is_close_to_fp32(tiny, family):
    exact, rounded = (
        Predictor.from_pretrained(tiny(family), dtype=dtype, scoring="one_pass").predict(cloze_questions())
        for dtype in ("float32", "bfloat16")
    )
    for one, other in zip(exact, rounded, strict=True):
        assert other.scores == pytest.approx(one.scores, abs=0.15)


@pytest.mark.parametrize("family", ["ibert", "canine"])
def test_vat_finds_the_embeddings_of_unusual_models(trainer_for, family):
    trainer = trainer_for(family, vat_eps=1.0, max_steps=1, logging_steps=1)
    trainer.train()
    assert trainer.state.log_history[0]["vat_loss"] > 1e-6


@pytest.mark.parametrize(
    ("family", "entries", "questions"),
    [
        ("deberta-v2", {"conv_kernel_size": 3}, mixed_questions),
        ("deberta-v2", {"legacy": False}, cloze_questions),
        ("electra", {"summary_type": "mean"}, mixed_questions),
        ("bert", {"is_decoder": True}, mixed_questions),
    ],
)
def test_a_variant_that_packing_would_change_runs_padded(tiny, tmp_path, family, entries, questions):
    config = transformers.AutoConfig.from_pretrained(tiny(family))
    config.update(entries)
    kind = (
        transformers.AutoModelForMaskedLM if questions is cloze_questions else transformers.AutoModelForMultipleChoice
    )
    predictor = Predictor(kind.from_config(config), transformers.AutoTokenizer.from_pretrained(tiny(family)))
    assert "attention_mask" in predictor.collator(questions() + SAMPLE[:1])
    assert len(predictor.predict(questions() + SAMPLE[:1])) == 9
