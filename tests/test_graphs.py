"""CUDA graphs. Without a GPU, only their bookkeeping and the way back to eager steps can be tested."""

from contextlib import nullcontext

import pytest
import torch
from transformers import TrainerCallback

from hf_mcqa.training import graphs
from hf_mcqa.training import trainer as trainer_module
from hf_mcqa.training.graphs import StepGraphs, why_not_capturable

from equalities import DESCENT, assert_same, trained_weights
from tiny import PACKED, SAMPLE, TREE_DECODERS

FLAGS = DESCENT | {"questions": SAMPLE[:64], "max_steps": 12, "learning_rate": 1e-3, "lr_scheduler_type": "linear"}
FLAGS |= {"per_device_train_batch_size": 4, "vat_eps": 1.0, "stop_on_collapse": False, "cuda_graphs": True}
# With so large an epsilon, Adam does not scale up the rounding errors of gradients that are 0 in theory.
ADAM = {"optim": "adamw_torch_fused", "adam_epsilon": 1e-3, "max_grad_norm": 0.1, "warmup_steps": 4}


class Thaw(TrainerCallback):
    def on_step_end(self, args, state, control, model, **_):
        model.get_input_embeddings().requires_grad_(state.global_step >= 8)


@pytest.fixture
def pretending(trainer_for, monkeypatch):
    """Makes trainers whose graphs are plain calls on the captured inputs."""

    def make(**flags):
        monkeypatch.setattr(trainer_module, "why_not_capturable", lambda *_: None)
        monkeypatch.setattr(graphs, "noting_waits", lambda: nullcontext([]))
        monkeypatch.setattr(StepGraphs, "capture", lambda self, step: lambda seed: step())
        trainer = trainer_for(**FLAGS | flags)
        trainer.data_collator.batcher.fixed_shapes = True
        return trainer

    return make


def test_a_set_up_that_cannot_be_captured_runs_eagerly_and_says_why(trainer_for, caplog):
    assert trainer_for(cuda_graphs=True, max_steps=1).train().global_step == 1
    assert "without CUDA graphs: the device is no CUDA GPU" in caplog.text


def test_replays_see_new_inputs_and_cleared_gradients(pretending):
    flags = {"gradient_accumulation_steps": 2, "mlm_alpha": 0.1}
    replayed = pretending(**flags)
    assert_same(trained_weights(replayed), trained_weights(pretending(cuda_graphs=False, **flags)), 1e-5)
    assert replayed._graphs.replays


def test_weights_that_a_callback_thaws_are_trained(pretending):
    trainers = [pretending(cuda_graphs=wanted, freeze_embeddings=True) for wanted in (True, False)]
    for trainer in trainers:
        trainer.add_callback(Thaw())
    assert_same(*map(trained_weights, trainers), 1e-5)
    assert 0 < trainers[0]._graphs.replays < 8


def test_a_step_that_runs_out_of_memory_starts_over_without_graphs(pretending, monkeypatch):
    def capture(self, step):
        step()
        raise torch.OutOfMemoryError

    expected, trainer = trained_weights(pretending(cuda_graphs=False, dropout=0.1)), pretending(dropout=0.1)
    monkeypatch.setattr(StepGraphs, "capture", capture)
    assert_same(trained_weights(trainer), expected, 1e-5)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("family", "flags"),
    [
        *((family, {}) for family in [*PACKED, *TREE_DECODERS]),
        ("bert", {"gradient_accumulation_steps": 2, "mlm_alpha": 0.1}),
        ("bert", {"use_peft": True, "vat_xi": 1.0}),
        ("bert", {"layout": "joint", **ADAM}),
        ("bert", {"layout": "pair", "dropout": 0.1, **ADAM}),
        ("bert", {"fp16": True, **ADAM}),
    ],
)
def test_graphed_and_eager_runs_agree(trainer_for, family, flags):
    graphed = trainer_for(family, use_cpu=False, **FLAGS | flags)
    eager = trainer_for(family, use_cpu=False, **FLAGS | flags | {"cuda_graphs": False})
    assert_same(trained_weights(graphed), trained_weights(eager))
    assert graphed._graphs.replays


@pytest.mark.gpu
def test_a_graphed_run_resumes_to_the_same_weights(trainer_for, tmp_path):
    flags = FLAGS | ADAM | {"use_cpu": False, "dropout": 0.1}
    whole = trained_weights(trainer_for(save_strategy="steps", save_steps=6, save_total_limit=2, **flags))
    resumed = trainer_for(**flags)
    resumed.train(tmp_path / "run/checkpoint-6")
    assert_same(dict(resumed.model.named_parameters()), whole)


@pytest.mark.gpu
def test_in_a_graph_vat_is_zero_without_a_perturbation(trainer_for):
    trainer = trainer_for(use_cpu=False, dropout=0.3, logging_steps=1, **FLAGS | {"vat_eps": 1e-20})
    trainer.train()
    assert trainer._graphs.replays
    assert max(abs(log["vat_loss"]) for log in trainer.state.log_history[:-1]) < 1e-6


@pytest.mark.gpu
def test_a_callers_hook_is_never_skipped(trainer_for):
    trainer = trainer_for(use_cpu=False)
    trainer.model.network.base_model.register_forward_hook(lambda *_: None)
    assert "hooks" in why_not_capturable(trainer)


@pytest.mark.gpu
def test_a_model_that_waits_for_the_gpu_trains_eagerly(trainer_for):
    class Waiting(torch.nn.Module):
        def forward(self, vectors):
            return vectors if vectors.sum().item() else -vectors

    trainer = trainer_for(use_cpu=False, **FLAGS)
    trainer.model.network.base_model.embeddings.dropout = Waiting()
    assert trainer.train().global_step == 12
    assert not trainer._graphs.replays
