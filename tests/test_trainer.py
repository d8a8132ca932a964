import math
from dataclasses import replace

import datasets
import pytest
import torch
import transformers
from torch.nn import functional

from hf_mcqa import (
    DataCollatorForChoices,
    MultipleChoiceArguments,
    MultipleChoiceTrainer,
    Predictor,
    SettingsError,
    TrainingError,
)
from hf_mcqa.training.losses import cross_entropy, kl_divergence
from hf_mcqa.training.vat import limit_direction, unit_per_sequence

from equalities import DESCENT, assert_same, first_batch, loss_and_gradients, trained_weights, vat_direction
from tiny import PACKED, SAMPLE, mixed_questions


def test_the_loss_is_cross_entropy_over_each_questions_own_choices(trainer_for):
    trainer, questions = trainer_for(), mixed_questions()
    loss, outputs = trainer.compute_loss(trainer.model, trainer.data_collator(questions), return_outputs=True)
    each = [
        functional.cross_entropy(row[: len(q.choices)], torch.tensor(q.label))
        for q, row in zip(questions, outputs.logits, strict=True)
    ]
    torch.testing.assert_close(loss, torch.stack(each).mean())


def test_soft_labels_are_learned_by_kl_times_the_squared_temperature():
    scores, targets = torch.randn(3, 4), torch.randn(3, 4).softmax(-1)
    expected = 4 * functional.kl_div((scores / 2).log_softmax(-1), targets, reduction="none").sum(-1)
    torch.testing.assert_close(cross_entropy(scores, targets, 2.0), expected)


def test_each_term_is_logged_by_name_and_they_add_up(trainer_for):
    flags = {"max_steps": 4, "logging_steps": 2, "per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}
    trainer = trainer_for(vat_eps=1.0, vat_alpha=0.5, mlm_alpha=0.25, **flags)
    trainer.train()
    for log in trainer.state.log_history[:2]:
        assert log["vat_loss"] > 0
        assert log["loss"] == pytest.approx(log["ce_loss"] + 0.5 * log["vat_loss"] + 0.25 * log["mlm_loss"], rel=1e-4)


@pytest.mark.parametrize("family", [*PACKED, "xlnet"])
def test_vat_reuses_the_clean_passes_dropout_masks(trainer_for, family):
    trainer = trainer_for(family, dropout=0.3, vat_eps=1e-20, max_steps=2, logging_steps=1, learning_rate=0.0)
    trainer.train()
    first, second = trainer.state.log_history[:2]
    assert first["vat_loss"] == pytest.approx(0, abs=1e-6)
    assert first["ce_loss"] != pytest.approx(second["ce_loss"], abs=1e-4)  # same questions, new masks


@pytest.mark.parametrize("scale", ["absolute", None])
def test_vat_equals_the_textbook_computation(trainer_for, scale):
    vat = {"vat_eps": 2.0, "vat_scale": scale, "vat_xi": 0.5, "vat_alpha": 0.3, "vat_symmetric": False}
    trainer = trainer_for(questions=SAMPLE[:4], packing=False, layout="pair", **vat)
    batch, network = first_batch(trainer), trainer.model.network
    inputs = {name: batch[name].view(4, 4, -1) for name in ("input_ids", "token_type_ids", "attention_mask")}

    def log_probabilities(delta):
        with network.bert.embeddings.register_forward_hook(lambda module, _, output: output + delta):
            return network(**inputs).logits.log_softmax(-1)

    clean = log_probabilities(0)

    def divergence(delta):
        return functional.kl_div(log_probabilities(delta), clean.detach(), reduction="batchmean", log_target=True)

    probe = (0.5 * trainer.adversary.random_direction(batch)).requires_grad_()
    (gradient,) = torch.autograd.grad(divergence(probe), probe)
    direction = functional.normalize(gradient.flatten(1), dim=1).view_as(gradient)
    if scale is None:
        embeddings = network.bert.embeddings(batch["input_ids"], batch["token_type_ids"]).detach()
        direction *= 0.02 * (embeddings * batch["attention_mask"][..., None]).norm(dim=(1, 2), keepdim=True)
    expected = functional.nll_loss(clean, batch["labels"]) + 0.3 * divergence(2.0 * direction)
    torch.testing.assert_close(loss_and_gradients(trainer)["loss"], expected.detach())


@pytest.mark.parametrize("layout", ["pair", "joint"])
def test_the_direction_without_a_probe_is_that_of_a_very_short_one(trainer_for, layout):
    trainer = trainer_for(vat_eps=1.0, vat_xi=0.01, layout=layout)
    model, batch = trainer.model.eval(), first_batch(trainer)
    origin = torch.zeros(*batch["input_ids"].shape, 32, requires_grad=True)
    clean = model(**batch, perturbation=origin).logits
    moved = model(**batch, perturbation=0.01 * trainer.adversary.random_direction(batch)).logits
    limit = limit_direction(clean, origin, batch | {"score_noise": (moved - clean).detach()})
    assert (limit * vat_direction(trainer, batch)).sum() / len(batch["anchor_cells"]) > 0.95  # the mean cosine


def test_a_probe_is_skipped_only_where_one_step_is_asked_for(trainer_for):
    def passes(**flags):
        trainer, calls = trainer_for(vat_eps=1.0, **flags), []
        trainer.model.register_forward_hook(lambda *_: calls.append(1))
        loss_and_gradients(trainer)
        return len(calls)

    assert [passes(), passes(vat_xi=1.0), passes(vat_steps=2), passes(vat_steps=0)] == [2, 3, 4, 2]
    for flags in ({"vat_xi": 1e-6}, {"vat_xi": 0.0, "vat_steps": 2}):
        with pytest.raises(SettingsError, match="drowns in rounding"):
            passes(**flags)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("xi", [0.0, 1.0])
def test_half_precision_finds_as_harmful_a_direction_as_fp32(trainer_for, dtype, xi):
    trainer = trainer_for(questions=SAMPLE[:8], vat_eps=1.0, vat_xi=xi)
    model, batch = trainer.model.eval(), first_batch(trainer)

    def harm(found):
        return kl_divergence(model(**batch).logits, model(**batch, perturbation=0.3 * found).logits).sum()

    with torch.autocast("cpu", dtype):
        rounded = vat_direction(trainer, batch)
    assert harm(rounded) > 0.8 * harm(vat_direction(trainer, batch))


def test_a_direction_that_is_zero_or_overflowed_stays_finite():
    batch = {"segment_ids": torch.tensor([[1, 2, 3, 0]]), "anchor_cells": torch.zeros(3)}
    vectors = torch.tensor([[[0.0, 0.0], [math.inf, 1.0], [3.0, 4.0], [1.0, 1.0]]])
    torch.testing.assert_close(unit_per_sequence(vectors, batch), torch.tensor([[[0, 0], [0, 0], [0.6, 0.8], [0, 0]]]))


@pytest.mark.parametrize("bf16", [False, True])
@pytest.mark.parametrize("family", ["bert", "modernbert", "deberta-v2"])
def test_activation_checkpointing_changes_no_update(trainer_for, family, bf16):
    flags = DESCENT | {"max_steps": 1, "vat_eps": 1.0, "mlm_alpha": 0.1, "dropout": 0.1, "bf16": bf16}
    assert_same(
        *(trained_weights(trainer_for(family, activation_checkpointing=on, **flags)) for on in (False, True)),
        2e-3 if bf16 else 1e-5,
    )


def test_unlabelled_questions_feed_vat_and_not_the_cross_entropy(trainer_for):
    batch = first_batch(trainer_for(unlabeled=SAMPLE, vat_eps=1.0, unlabeled_ratio=2))
    assert batch["counts"].tolist() == [8, 24, 0]
    assert (batch["labels"][8:] == -100).all()
    with pytest.raises(SettingsError, match="--vat_eps or --mlm_alpha"):
        trainer_for(unlabeled=SAMPLE)


def test_a_tiny_model_learns(trainer_for):
    trainer = trainer_for(questions=SAMPLE[:16], max_steps=70, learning_rate=5e-3, vat_eps=0.1, bf16=True, dropout=0.1)
    trainer.train()
    assert trainer.evaluate(SAMPLE[:16])["eval_accuracy"] > 0.85


def test_stock_models_plain_arguments_and_data_sets_are_taken(tiny, tmp_path):
    rows = datasets.Dataset.from_list([question.to_dict() for question in mixed_questions()])
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny())
    trainer = MultipleChoiceTrainer(
        model=transformers.AutoModelForMultipleChoice.from_pretrained(tiny()).half(),
        args=transformers.TrainingArguments(
            str(tmp_path), max_steps=2, train_sampling_strategy="group_by_length", use_cpu=True
        ),
        data_collator=DataCollatorForChoices(tokenizer, max_seq_length=64, question_prefix="Q: "),
        train_dataset=rows,
        processing_class=tokenizer,
    )
    assert trainer.model.dtype == torch.float32
    trainer.train()
    trainer.save_model()
    assert trainer.predict(rows).label_ids.tolist() == list(rows["label"])
    assert Predictor.from_pretrained(tmp_path).model.task.question_prefix == "Q: "


@pytest.mark.parametrize("lora", [False, True])
def test_early_stopping_restores_the_best_model(tiny, tmp_path, lora):
    contrary = [replace(question, label=(question.label + 1) % 4) for question in SAMPLE[:8]]
    watching = {"eval_strategy": "steps", "eval_steps": 2, "save_steps": 2, "load_best_model_at_end": True}
    args = MultipleChoiceArguments(
        str(tmp_path),
        max_steps=60,
        learning_rate=1e-2,
        warmup_steps=0,
        pooling="choice_mean",
        use_peft=lora,
        bf16=False,
        **watching,
    )
    trainer = MultipleChoiceTrainer(
        tiny(), args, None, SAMPLE[:8], contrary, callbacks=[transformers.EarlyStoppingCallback(2)]
    )
    assert trainer.train().global_step < 60
    assert trainer.evaluate()["eval_loss"] == pytest.approx(trainer.state.best_metric, abs=1e-5)


def test_a_subclass_can_add_to_the_loss(trainer_for):
    class Doubled(MultipleChoiceTrainer):
        def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
            loss, outputs = super().compute_loss(model, inputs, True, num_items_in_batch)
            return (2 * loss, outputs) if return_outputs else 2 * loss

    losses = [trainer_for(kind=kind).evaluate(SAMPLE[:4])["eval_loss"] for kind in (Doubled, MultipleChoiceTrainer)]
    assert losses[0] == pytest.approx(2 * losses[1])
    doubled = trained_weights(trainer_for(kind=Doubled, max_steps=1, **DESCENT))
    assert_same(doubled, trained_weights(trainer_for(max_steps=1, **DESCENT | {"learning_rate": 0.2})))


def test_lora_trains_only_its_adapter_and_the_new_head_and_reloads_in_plain_peft(trainer_for, tiny):
    import peft

    trainer = trainer_for(layout="pair", use_peft=True, max_steps=2, learning_rate=1e-2)
    trained = {name for name, weight in trainer.model.named_parameters() if weight.requires_grad}
    assert all("lora_" in name or "modules_to_save" in name for name in trained)
    assert any("pooler" in name for name in trained)
    trainer.train()
    trainer.save_model()
    load, folder = transformers.AutoModelForMultipleChoice.from_pretrained, trainer.args.output_dir
    ids = torch.randint(5, 100, (2, 3, 7))
    adapted = peft.PeftModel.from_pretrained(load(tiny()), f"{folder}/adapter").eval()
    torch.testing.assert_close(adapted(input_ids=ids).logits, load(folder)(input_ids=ids).logits, atol=1e-4, rtol=1e-4)


def test_a_loss_that_is_not_finite_stops_the_run(trainer_for):
    with pytest.raises(TrainingError, match=r"not finite at step 10\..*--learning_rate"):
        trainer_for(max_steps=100, **DESCENT | {"learning_rate": 1e30}).train()


def test_out_of_memory_names_the_flags_to_change(trainer_for):
    class Greedy(MultipleChoiceTrainer):
        def compute_loss(self, *args, **kwargs):
            return torch.empty(2**58)

    with pytest.raises(TrainingError, match="--per_device_train_batch_size"):
        trainer_for(kind=Greedy).train()


def test_transformers_own_parser_reads_our_arguments():
    words = ["--vat_eps", "2", "--train_file", "a.csv"]
    (args,) = transformers.HfArgumentParser(MultipleChoiceArguments).parse_args_into_dataclasses(words)
    assert args.train_file == "a.csv"
    assert (args.vat_eps, args.warmup_steps, args.hub_private_repo) == (2, 0.1, True)
