"""What a caller passes stays theirs: only `train()` changes weights, and nothing else changes anything."""

import copy
import io
from dataclasses import replace

import pandas
import pytest
import torch
import transformers

from hf_mcqa import (
    DataCollatorForChoices,
    ModelError,
    MultipleChoiceArguments,
    MultipleChoiceTrainer,
    Predictor,
    SettingsError,
    load_questions,
    register_pipeline,
)
from hf_mcqa.explain import run_explain
from hf_mcqa.inference import run_evaluate, run_predict
from hf_mcqa.training import run_training

from equalities import assert_same
from tiny import cloze_questions, mixed_questions


@pytest.fixture
def args(tmp_path):
    def make(**flags):
        usual = {"max_steps": 2, "learning_rate": 0.01, "bf16": False, "save_strategy": "no", "warmup_steps": 0}
        return MultipleChoiceArguments(str(tmp_path / "run"), **usual | flags)

    return make


@pytest.fixture
def stock(tiny):
    return transformers.AutoModelForMultipleChoice.from_pretrained(tiny("bert", 0.1))


@pytest.fixture
def tokenizer(tiny):
    return transformers.AutoTokenizer.from_pretrained(tiny())


def make_up(model):
    """All there is to a model but its weights' values."""
    modules = [
        (name, type(m), m.training, len(m._forward_hooks), len(m._forward_pre_hooks), "forward" in vars(m))
        for name, m in model.named_modules()
    ]
    parameters = [(name, id(p), p.dtype, p.requires_grad, p.grad) for name, p in model.named_parameters()]
    return modules, parameters, model.config.to_dict(), model.config._attn_implementation


def weights(model):
    return copy.deepcopy(model.state_dict())


def scores(answers):
    return [score for answer in answers for score in answer.scores]


@pytest.mark.parametrize(
    "flags",
    [{}, {"layout": "joint", "vat_eps": 1.0}, {"freeze_embeddings": True, "mlm_alpha": 0.1, "bf16": True}],
)
def test_a_cell_that_trains_a_model_may_run_twice(stock, tokenizer, args, flags):
    before = make_up(stock)
    for _ in range(2):
        start = weights(stock)
        trainer = MultipleChoiceTrainer(stock, args(**flags), None, mixed_questions(), processing_class=tokenizer)
        trainer.train()
        assert make_up(stock) == before
        assert not torch.equal(start["bert.embeddings.LayerNorm.bias"], stock.bert.embeddings.LayerNorm.bias)
    expected = Predictor(trainer.model, tokenizer, dtype="float32").predict(mixed_questions())
    assert scores(Predictor(stock, tokenizer, dtype="float32").predict(mixed_questions())) == scores(expected)


def test_a_half_precision_model_changes_only_by_training(stock, args):
    trainer = MultipleChoiceTrainer(stock.half(), args(), train_dataset=mixed_questions())
    assert stock.dtype == torch.float16
    trainer.train()
    assert_same(stock.state_dict(), trainer.model.network.state_dict(), 0)


def test_lora_leaves_the_base_model_as_it_was(stock, args):
    before = make_up(stock), weights(stock)
    MultipleChoiceTrainer(stock, args(use_peft=True), train_dataset=mixed_questions()).train()
    assert make_up(stock) == before[0]
    assert_same(weights(stock), before[1], 0)


def test_the_callers_optimizer_and_frozen_layers_are_respected(stock, args):
    optimizer, before = torch.optim.SGD(stock.parameters(), lr=0.1), weights(stock)
    trainer = MultipleChoiceTrainer(stock, args(), train_dataset=mixed_questions(), optimizers=(optimizer, None))
    trainer.train()
    assert not torch.equal(before["classifier.weight"], stock.classifier.weight)
    with pytest.raises(SettingsError, match="optimizer does not hold"):
        MultipleChoiceTrainer(stock, args(layout="joint"), None, mixed_questions(), optimizers=(optimizer, None))

    trainer, before = MultipleChoiceTrainer(stock, args(), train_dataset=mixed_questions()), weights(stock.bert)
    stock.bert.requires_grad_(False)
    trainer.train()
    assert_same(weights(stock.bert), before, 0)


@pytest.mark.parametrize("ours", [False, True])
@pytest.mark.parametrize("use", ["predictor", "pipeline", "evaluate", "predict", "explain"])
def test_answering_changes_nothing_of_a_model_in_memory(trainer_for, use, ours):
    trainer = trainer_for(max_steps=1, bf16=True, layout="pair")
    trainer.train()
    trainer.save_model()
    tokenizer, folder, questions = trainer.processing_class, trainer.args.output_dir, mixed_questions()
    model = trainer.model if ours else transformers.AutoModelForMultipleChoice.from_pretrained(folder).train()
    before = make_up(model), weights(model)
    register_pipeline()
    answer = {
        "predictor": lambda m: (
            Predictor.from_pretrained(m).predict(questions)
            if m is folder
            else Predictor(m, tokenizer).predict(questions)
        ),
        "pipeline": lambda m: transformers.pipeline("multiple-choice", model=m, tokenizer=tokenizer)(questions),
        "evaluate": lambda m: run_evaluate(m, questions),
        "predict": lambda m: list(run_predict(m, questions)),
        "explain": lambda m: run_explain(m, questions).html.partition('"cards"')[2].partition('"model"')[0],
    }[use]
    assert answer(model) == answer(folder) != ""
    assert make_up(model) == before[0]
    assert_same(weights(model), before[1], 0)


def test_a_predictor_does_not_follow_further_training_nor_save_its_cast_weights(trainer_for, tmp_path):
    trainer = trainer_for(max_steps=2, learning_rate=0.01)
    trainer.train()
    predictor = Predictor(trainer.model, trainer.processing_class, dtype="bfloat16", max_seq_length=20)
    before = predictor.predict(mixed_questions())
    trainer.train()
    assert predictor.predict(mixed_questions()) == before
    assert any(answer.truncated for answer in before)
    with pytest.raises(ModelError, match="cast"):
        predictor.model.save_pretrained(tmp_path / "damaged")
    with pytest.raises(SettingsError, match="Did you mean dtype"):
        Predictor(trainer.model, dtyp="float32")


def test_a_stock_masked_lm_in_memory_answers_like_its_name(tiny):
    model = transformers.AutoModelForMaskedLM.from_pretrained(tiny())
    assert Predictor(model).predict(cloze_questions()) == Predictor.from_pretrained(tiny()).predict(cloze_questions())


@pytest.mark.parametrize("flags", [{"pooling": "choice_mean"}, {"layout": "joint"}, {"pooling": "last4"}])
def test_a_run_with_our_own_head_keeps_it_when_loaded_as_a_stock_model(trainer_for, flags):
    trainer = trainer_for(max_steps=1, **flags)
    trainer.train()
    trainer.save_model()
    register_pipeline()
    folder, questions = trainer.args.output_dir, mixed_questions()
    model = transformers.AutoModelForMultipleChoice.from_pretrained(folder)
    pipeline = transformers.pipeline("multiple-choice", model=model, tokenizer=trainer.processing_class)
    assert pipeline(questions) == [answer.to_dict() for answer in Predictor.from_pretrained(folder).predict(questions)]


def test_arguments_may_be_used_again(tiny, questions_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shared = MultipleChoiceArguments(model_name_or_path=tiny(), train_file=questions_file, max_steps=1)
    before = shared.to_dict()
    rates = [
        MultipleChoiceTrainer(tiny(family), shared, None, mixed_questions()).args.learning_rate
        for family in ("bert", "albert")
    ]
    assert rates == [1e-4, 5e-5]
    assert [run_training(shared).output_dir.name for _ in range(2)] == ["run-1", "run-2"]
    assert shared.to_dict() == before


def test_a_collator_and_a_tokenizer_stay_as_they_were(tiny, args):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny("xlnet"), model_input_names=["input_ids"])
    collator = DataCollatorForChoices(tokenizer)
    trainer = MultipleChoiceTrainer(tiny("xlnet"), args(), collator, mixed_questions(), processing_class=tokenizer)
    assert (trainer.data_collator.batcher.packing, collator.batcher.packing) == (False, True)
    assert "token_type_ids" in trainer.processing_class.model_input_names
    assert tokenizer.model_input_names == ["input_ids"]


def test_a_data_frame_is_data(trained_run, args, tiny, tmp_path):
    text = "id,question,A,B,C,answer\nx,One and one?,2,3,,A\ny,Two and one?,2,4,3,C\nz,Unknown?,5,6,7,\n"
    (tmp_path / "q.csv").write_text(text)
    frame, expected = pandas.read_csv(io.StringIO(text), index_col="id"), load_questions(tmp_path / "q.csv")
    before = frame.copy()
    assert list(load_questions(frame)) == list(expected)
    assert Predictor.from_pretrained(trained_run).predict(frame) == Predictor.from_pretrained(trained_run).predict(
        expected
    )
    assert MultipleChoiceTrainer(tiny(), args(), None, frame[:2], frame[:2]).train().global_step == 2
    assert frame.equals(before)

    pandas.DataFrame([question.to_dict() for question in mixed_questions()]).to_parquet(tmp_path / "q.parquet")
    nested = load_questions(pandas.read_parquet(tmp_path / "q.parquet"))
    assert [replace(question, marks=()) for question in nested] == mixed_questions()
