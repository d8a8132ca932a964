"""Fine-tuning a decoder LM, and what its run stores."""

import json
import shutil
from pathlib import Path

import peft
import pytest
import torch
import transformers

from hf_mcqa import MultipleChoiceArguments, MultipleChoiceTrainer, Predictor, register_pipeline
from hf_mcqa.errors import ModelError
from hf_mcqa.modeling.adapters import Base

from equalities import DESCENT, assert_same, loss_and_gradients, saved_weights, trained_weights
from tiny import OTHER_DECODERS, SAMPLE, TREE_DECODERS, mixed_questions, write_questions

SLOW_DESCENT = DESCENT | {"learning_rate": 1e-3}


def scores(model, questions=SAMPLE[:4], **flags):
    make = Predictor.from_pretrained if isinstance(model, str | Path) else Predictor
    answers = make(model, **{"dtype": "float32"} | flags).predict(questions)
    return pytest.approx([score for answer in answers for score in answer.scores], abs=1e-3)


@pytest.mark.parametrize("family", TREE_DECODERS)
@pytest.mark.parametrize("lora", [True, False])
def test_a_tree_has_the_gradients_of_plain_rows(trainer_for, family, lora):
    tree, rows = (loss_and_gradients(trainer_for(family, use_peft=lora, packing=on)) for on in (True, False))
    assert_same(tree, rows, 1e-3)


@pytest.mark.parametrize(
    "flags", [{}, {"vat_xi": 1.0, "scoring": "pmi", "num_shots": 1}, {"activation_checkpointing": True}]
)
def test_accumulated_batches_equal_one_with_vat(trainer_for, flags):
    flags = SLOW_DESCENT | flags | {"vat_eps": 0.5, "max_steps": 2}
    whole = trainer_for("llama", per_device_train_batch_size=8, logging_steps=1, **flags)
    parts = trainer_for("llama", per_device_train_batch_size=2, gradient_accumulation_steps=4, **flags)
    assert_same(trained_weights(whole), trained_weights(parts), 1e-5)
    assert whole.state.log_history[0]["vat_loss"] > 0


@pytest.mark.parametrize("family", ["gpt2", "gemma2", *OTHER_DECODERS])
def test_it_learns_in_bf16_and_a_reloaded_run_answers_alike(train, command, tiny, tmp_path, family):
    file = write_questions(tmp_path / "q.jsonl", SAMPLE[:8])
    flags = {"train_file": file, "validation_file": file, "max_steps": 25, "learning_rate": 1e-2, "vat_eps": 0.05}
    outcome = train(model_name_or_path=tiny(family), bf16=True, scoring="sum", **flags)
    assert outcome.status == 0, outcome.err
    results = json.loads(Path("run/all_results.json").read_text())
    assert results["eval_accuracy"] >= 7 / 8 > results["eval_accuracy_before"]
    again = command("evaluate", "--model_name_or_path", "run", "--validation_file", file, "--dtype", "bfloat16")
    assert again.rows[0]["accuracy"] == results["eval_accuracy"]


def test_frozen_weights_are_in_the_passes_precision_and_never_copied(tiny, tmp_path):
    theirs = transformers.AutoModelForCausalLM.from_pretrained(tiny("llama"), dtype=torch.bfloat16)
    storage = {parameter.data_ptr() for parameter in theirs.parameters() if parameter.dim() > 1}
    before = {name: weight.clone() for name, weight in theirs.state_dict().items()}
    args = MultipleChoiceArguments(str(tmp_path), max_steps=2, bf16=True, use_cpu=True)
    for given in (tiny("llama"), theirs):
        trainer = MultipleChoiceTrainer(given, args, train_dataset=mixed_questions())
        trainer.train()
        trainer.save_model()
        kinds = {(p.requires_grad, p.dtype) for p in trainer.model.parameters() if p.dim() > 1}
        assert kinds == {(False, torch.bfloat16), (True, torch.float32)}
    for model in (trainer.model, Predictor(trainer.model, dtype="bfloat16").model):
        assert {p.data_ptr() for p in model.parameters() if p.dtype == torch.bfloat16} == storage
    torch.testing.assert_close(theirs.state_dict(), before, atol=0, rtol=0)
    assert all(parameter.requires_grad for parameter in theirs.parameters())


def test_a_checkpoint_holds_the_adapter_alone_and_resumes_exactly(train, tiny):
    flags = {"model_name_or_path": tiny("gpt2", 0.1), "max_steps": 4, "save_steps": 2, "save_total_limit": 5}
    assert train(**flags).status == 0
    assert all("lora_" in name for name in saved_weights("run/checkpoint-2"))
    assert train(**flags, resume_from_checkpoint="run/checkpoint-2", output_dir="resumed").status == 0
    assert_same(saved_weights("run"), saved_weights("resumed"), 0)
    assert scores("run/checkpoint-4").expected == scores("run")


@pytest.mark.parametrize("family", ["gpt2", "llama", "lfm2"])
@pytest.mark.parametrize("base_stays", [True, False])
def test_the_export_loads_in_transformers_and_peft(trainer_for, tiny, tmp_path, family, base_stays):
    """A model on the Hub stays as it is. A local one may not, so it is stored with the adapter."""
    base, run = shutil.copytree(tiny(family), tmp_path / "base"), tmp_path / "run"
    trainer = trainer_for(family, max_steps=3, learning_rate=1e-2)
    trainer.model.base = Base(str(base), "main" if base_stays else None)
    untrained = scores(trainer.model)
    trainer.train()
    trainer.save_model()
    trained = scores(trainer.model)
    assert trained.expected != untrained
    assert (run / "model.safetensors").exists() != base_stays
    assert (
        scores(peft.AutoPeftModelForCausalLM.from_pretrained(run).merge_and_unload(), scoring="sum").expected == trained
    )
    if not base_stays:
        shutil.rmtree(base)
    assert scores(transformers.AutoModelForCausalLM.from_pretrained(run)).expected == trained
    assert scores(run).expected == trained
    if base_stays:
        shutil.rmtree(base)
        with pytest.raises(ModelError, match="the model under it is not found"):
            scores(run)


def test_saving_over_another_kind_of_model_leaves_none_of_it(trainer_for, tiny):
    for lora in (True, False, True):
        trainer = trainer_for("llama", use_peft=lora, max_steps=1, learning_rate=1e-2, warmup_steps=0)
        trainer.model.base = Base(tiny("llama"), "main")
        trainer.train()
        trainer.save_model()
        assert scores(trainer.args.output_dir).expected == scores(trainer.model)


@pytest.mark.parametrize("lora", [None, False])
def test_a_run_goes_on_from_an_adapter(train, tiny, lora):
    assert train(model_name_or_path=tiny("llama"), learning_rate=1e-2, scoring="pmi", num_shots=2).status == 0
    assert train(model_name_or_path="run", learning_rate=0, use_peft=lora, output_dir="same").status == 0
    assert train(model_name_or_path="run", learning_rate=1e-2, use_peft=lora, output_dir="more").status == 0
    assert scores("same").expected == scores("run") != scores("more").expected
    assert Path("more/adapter_config.json").exists() == (lora is None)


def test_an_adapter_that_transformers_loaded_trains_on_and_gets_its_weights(train, tiny, tmp_path):
    assert train(model_name_or_path=tiny("llama"), learning_rate=1e-2).status == 0
    theirs = transformers.AutoModelForCausalLM.from_pretrained("run")
    args = MultipleChoiceArguments("more", max_steps=2, learning_rate=1e-2, bf16=False, use_cpu=True)
    trainer = MultipleChoiceTrainer(theirs, args, train_dataset=mixed_questions())
    trainer.train()
    trainer.save_model()
    assert scores(theirs).expected == scores("more") != scores("run").expected


def test_weights_that_were_trained_in_memory_are_stored_with_a_later_adapter(trainer_for, tiny, tmp_path):
    first = trainer_for("llama", use_peft=False, max_steps=2, learning_rate=1e-2)
    first.model.base = Base(tiny("llama"), "main")
    first.train()
    second = MultipleChoiceTrainer(first.model, first.args.changed(use_peft=None), train_dataset=mixed_questions())
    second.train()
    second.save_model()
    assert scores(tmp_path / "run").expected == scores(second.model)


def test_the_pipeline_reads_an_adapter_that_is_stored_alone(trainer_for, tiny):
    trainer = trainer_for("llama", max_steps=2, learning_rate=1e-2, scoring="per_character")
    trainer.model.base = Base(tiny("llama"), "main")
    trainer.train()
    trainer.save_model()
    register_pipeline()
    found = transformers.pipeline("multiple-choice", model=trainer.args.output_dir)(SAMPLE[0])
    assert found == Predictor.from_pretrained(trainer.args.output_dir).predict(SAMPLE[0])[0].to_dict()


def test_the_verdict_starts_from_what_evaluate_gives_and_training_goes_by_the_sum(train, command, tiny, tmp_path):
    file = write_questions(tmp_path / "q.jsonl", SAMPLE[50:])
    flags = ["--model_name_or_path", tiny("gpt2"), "--validation_file", file]
    assert train(*flags[2:], model_name_or_path=tiny("gpt2"), learning_rate=0).status == 0
    results = json.loads(Path("run/all_results.json").read_text())
    (untrained,) = command("evaluate", *flags, "--dtype", "float32").rows
    assert results["eval_accuracy_before"] == untrained["accuracy"] != untrained["acc"] == results["eval_accuracy"]
    assert scores("run").expected == scores(tiny("gpt2"), scoring="sum")


def test_a_model_keeps_its_prompt_its_rule_and_its_shots(train, command, tiny, questions_file):
    flags = {"prompt": "{question} -> {answer}", "scoring": "per_character", "num_shots": 2, "chat_template": True}
    assert train(model_name_or_path=tiny("llama"), validation_file=questions_file, **flags).status == 0
    saved = [json.loads(line) for line in Path("run/eval_predictions.jsonl").read_text().splitlines()]
    answers = command(
        "predict", "--model_name_or_path", "run", "--test_file", questions_file, "--dtype", "float32"
    ).rows
    for answer, row in zip(answers, saved, strict=True):
        assert answer["probabilities"] == pytest.approx(row["probabilities"], abs=1e-4)
    assert SAMPLE[0].stem not in Path("run/README.md").read_text()


def test_other_shots_or_no_lora_make_another_run(train, tiny, tmp_path):
    flags = {"model_name_or_path": tiny("llama"), "shots_file": write_questions(tmp_path / "s.jsonl", SAMPLE[50:52])}
    assert train(**flags).status == 0
    assert "a different use_peft" in train(**flags, use_peft=False).err
    write_questions(tmp_path / "s.jsonl", SAMPLE[52:54])
    assert "a different shots_file" in train(**flags).err


def test_a_study_an_ensemble_and_retrieval_take_a_decoder(command, tiny, questions_file, tmp_path):
    (tmp_path / "facts.txt").write_text("\n".join(f"{q.stem[:-1]} is {q.answer}" for q in SAMPLE))
    assert command("index", "facts.txt", "--output_dir", "facts").status == 0
    (tmp_path / "study.yaml").write_text("settings:\n  plain: {}\n  facts: {index: facts, evidence_count: 1}\n")
    data = ["--train_file", questions_file, "--validation_file", questions_file, "--max_steps", 1]
    outcome = command(
        "study", "study.yaml", "--seeds", 2, "--model_name_or_path", tiny("qwen3"), *data, "--output_dir", "s"
    )
    assert outcome.status == 0, outcome.err
    assert command("ensemble", "s/plain", "s/facts").rows[0]["runs"] == 4
