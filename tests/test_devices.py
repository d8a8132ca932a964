"""What a GPU, a Mac or a TPU needs, as far as it can be shown without one."""

import random
from contextlib import nullcontext

import pytest
import torch
from accelerate.utils import send_to_device
from torch._dynamo.testing import CompileCounterWithBackend
from torch._dynamo.utils import counters
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers.models.deberta_v2.modeling_deberta_v2 import make_log_bucket_position

from hf_mcqa import MultipleChoiceArguments, Predictor, Question
from hf_mcqa.inference import predictor as predictor_module
from hf_mcqa.modeling import devices
from hf_mcqa.modeling.deberta import bucketed
from hf_mcqa.modeling.speedups import speed_up
from hf_mcqa.training import trainer as trainer_module

from equalities import DESCENT, assert_same, first_batch, trained_weights
from tiny import PACKED, TASKS, TREE_DECODERS, mixed_questions


@pytest.fixture
def off_the_cpu(monkeypatch):
    for module in (trainer_module, predictor_module):
        monkeypatch.setattr(module, "needs_few_shapes", lambda device: True)


def varied_questions(count):
    """About as long and as varied as CommonsenseQA's. Each of these words is one token."""
    rng = random.Random(0)

    def text(words):
        return " ".join(rng.choices(["the", "you", "a", "to"], k=words))

    return [
        Question(text(5 + int(rng.gammavariate(3, 3.5))), [text(rng.choice([1, 1, 2, 3])) for _ in range(5)], 0)
        for _ in range(count)
    ]


def shapes_of(batch):
    return tuple(leaf.shape for leaf in tree_leaves(batch) if isinstance(leaf, torch.Tensor))


@pytest.mark.parametrize("layout", ["pair", "joint", "cloze", "causal"])
def test_an_epoch_meets_few_shapes(trainer_for, off_the_cpu, layout):
    trainer = trainer_for("gpt2" if layout == "causal" else "bert", varied_questions(3_200), layout=layout, vat_eps=1.0)
    batches = list(trainer.get_train_dataloader())
    assert len({batch["input_ids"].shape for batch in batches}) <= 6
    assert len(set(map(shapes_of, batches))) <= 12
    assert all(batch["input_ids"].shape[1] % 8 == 0 for batch in batches)


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_prediction_meets_few_shapes(tiny, off_the_cpu, family):
    predictor, shapes = Predictor.from_pretrained(tiny(family), batch_tokens=2_048), []
    predictor.engine.run = lambda batch: shapes.append(shapes_of(batch)) or torch.zeros(batch["choice_mask"].shape)
    predictor.predict(varied_questions(3_072))
    assert len(shapes) > 40
    assert len(set(shapes)) <= 20


@pytest.mark.parametrize("packing", [True, False])
@pytest.mark.parametrize("task", [*TASKS, "causal"])
def test_fixed_shapes_change_no_answer(trainer_for, task, packing):
    flags, questions = TASKS.get(task, ({}, mixed_questions))
    trainer = trainer_for("llama" if task == "causal" else "bert", questions(7), packing=packing, **flags)
    trainer.model.eval()
    free = [scores for _, (scores, _), _ in trainer.engine.stream(questions(7))]
    trainer.data_collator.batcher.fixed_shapes = True
    fixed = [scores for _, (scores, _), _ in trainer.engine.stream(questions(7))]
    torch.testing.assert_close(fixed, free, atol=1e-4, rtol=1e-4)


class NoTransfers(TorchDispatchMode):
    """Fails on a copy between devices, which would wait for the GPU, and which a CUDA graph forbids."""

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        result = operation(*arguments, **(keywords or {}))
        if operation in (torch.ops.aten._to_copy.default, torch.ops.aten.copy_.default):
            places = {leaf.device for leaf in tree_leaves((arguments, result)) if isinstance(leaf, torch.Tensor)}
            assert len(places) == 1, "a tensor is copied between devices"
        return result


@pytest.fixture
def fake_step(off_the_cpu, monkeypatch):
    """Runs a step on a device that has no values: reading one fails, and so does mixing in a tensor from the CPU."""
    autocast, is_enabled = torch.autocast, torch.is_autocast_enabled
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda device="cpu": device != "meta" and is_enabled(device))
    monkeypatch.setattr(
        torch.autocast,
        "__init__",
        lambda self, device_type, *args, _init=autocast.__init__, **keywords: _init(self, "cpu", *args, **keywords),
    )

    def step(trainer, spoil=None):
        batch, model = send_to_device(first_batch(trainer), "meta"), trainer.model.to("meta").train()
        model.tie_weights()
        trainer.health._loss = torch.zeros((), device="meta")
        if "noise_keys" in batch:  # its table is copied once, before any capture
            trainer.adversary.random_direction(batch)
        planted = (
            model.get_input_embeddings().register_forward_hook(lambda *call: spoil(call[2])) if spoil else nullcontext()
        )
        with speed_up(model), planted, FakeTensorMode(allow_non_fake_inputs=True), NoTransfers():
            loss = trainer.compute_loss(model, batch, num_items_in_batch=batch["counts"])
            gradients = torch.autograd.grad(loss, [p for p in model.parameters() if p.requires_grad], allow_unused=True)
        assert {tensor.device.type for tensor in (loss, *gradients) if tensor is not None} == {"meta"}

    return step


@pytest.mark.parametrize(
    "flags", [{"vat_eps": 1.0, "mlm_alpha": 0.1}, {"vat_eps": 1.0, "vat_xi": 1.0, "use_peft": True}]
)
@pytest.mark.parametrize("task", TASKS)
def test_a_step_of_each_task_stays_on_the_device(trainer_for, fake_step, task, flags):
    own_flags, questions = TASKS[task]
    fake_step(trainer_for("bert", questions(), dropout=0.1, label_smoothing_factor=0.1, **own_flags, **flags))


@pytest.mark.parametrize(
    ("family", "layout"),
    [(family, layout) for family in PACKED for layout in ("pair", "cloze")] + [(f, "causal") for f in TREE_DECODERS],
)
def test_a_step_of_each_architecture_stays_on_the_device(trainer_for, fake_step, family, layout):
    fake_step(trainer_for(family, dropout=0.1, layout=layout, vat_eps=1.0))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda x: x + torch.ones(x.shape),
        lambda x: x + torch.ones(1).to(x.device),
        lambda x: x if x.sum().item() else -x,
    ],
)
def test_the_fake_device_catches_what_it_should(trainer_for, fake_step, spoil):
    with pytest.raises((RuntimeError, AssertionError), match=r"(?i)device|_local_scalar_dense"):
        fake_step(trainer_for(), spoil)


@pytest.mark.parametrize(
    ("family", "flags"),
    [("bert", {"layout": "pair"}), ("roberta", {"vat_eps": 1.0}), ("deberta-v2", {"layout": "joint"}), ("llama", {})],
)
def test_compiling_changes_no_update_and_ends_soon(trainer_for, monkeypatch, family, flags):
    flags = flags | DESCENT | {"learning_rate": 1e-3, "num_train_epochs": 1, "stop_on_collapse": False}
    flags |= {"questions": varied_questions(100), "per_device_train_batch_size": 8}
    counter, compile = CompileCounterWithBackend("aot_eager"), torch.compile
    monkeypatch.setattr(torch, "compile", lambda model, **options: compile(model, **options | {"backend": counter}))
    torch.compiler.reset()
    counters.clear()
    compiled = trained_weights(trainer_for(family, torch_compile=True, torch_compile_backend="aot_eager", **flags))
    assert not counters["graph_break"]
    assert 1 <= counter.frame_count <= 6
    assert_same(compiled, trained_weights(trainer_for(family, **flags)))


@pytest.mark.parametrize(
    ("family", "flags", "dtype"),
    [
        ("roberta", {}, "float16"),
        ("roberta", {"fp16": False}, "float32"),
        ("roberta", {"bf16": False}, "float32"),
        ("modernbert", {}, "float32"),
        ("xlnet", {}, "float32"),
        ("gemma", {}, "float32"),
    ],
)
def test_a_gpu_without_bf16_uses_fp16_for_models_that_are_safe_in_it(
    trainer_for, monkeypatch, tmp_path, family, flags, dtype
):
    model = trainer_for(family).model
    for module in ("hf_mcqa.modeling.devices", "hf_mcqa.training.arguments"):
        monkeypatch.setattr(f"{module}.has_native_bf16", lambda device: False)
    monkeypatch.setattr(devices, "has_fast_fp16", lambda device: True)
    args = MultipleChoiceArguments(str(tmp_path), use_cpu=True, **flags).changed(seed=1)
    args.settle_precision(model.is_safe_in_fp16)
    assert (args.dtype, args.mixed_precision) == (dtype, "fp16" if dtype == "float16" else "no")
    if not flags:
        model.untrained.clear()
        assert Predictor(model, device="cpu").engine.dtype == getattr(torch, dtype)


def test_debertas_buckets_are_transformers_own():
    distances = torch.arange(-2_000, 2_000)
    assert torch.equal(bucketed(distances, 256, 512), make_log_bucket_position(distances, 256, 512).long())


@pytest.mark.parametrize("layout", ["pair", "joint"])
def test_deberta_keeps_no_table_of_distances_for_each_head(trainer_for, layout):
    trainer = trainer_for("deberta-v2", layout=layout)
    batch = first_batch(trainer)
    rows, width = batch["input_ids"].shape
    nodes, seen, kept = [trainer.model(**batch).logits.grad_fn], set(), []
    while nodes:
        if (node := nodes.pop()) is not None and node not in seen:
            seen.add(node)
            nodes += [child for child, _ in node.next_functions]
            if node.name() == "GatherBackward0":
                saved = node._raw_saved_index.data
                kept.append((saved[1] if isinstance(saved, tuple) else saved).untyped_storage().nbytes())
    assert kept
    assert max(kept) <= width**2 * (8 if layout == "pair" else 2 * rows)


@pytest.mark.gpu
@pytest.mark.parametrize("family", ["bert", "modernbert", "deberta-v2", "llama"])
def test_a_gpu_gives_the_cpus_update(trainer_for, family):
    flags = DESCENT | {"max_steps": 2, "vat_eps": 1.0, "learning_rate": 0.01}
    on_gpu = trained_weights(trainer_for(family, use_cpu=False, **flags))
    assert_same(
        {name: weight.cpu() for name, weight in on_gpu.items()}, trained_weights(trainer_for(family, **flags)), 1e-3
    )


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [None, "float16"])
def test_a_gpu_gives_the_cpus_answers(tiny, dtype):
    on_gpu = Predictor.from_pretrained(tiny(), dtype=dtype).predict(mixed_questions())
    on_cpu = Predictor.from_pretrained(tiny(), device="cpu", dtype="float32").predict(mixed_questions())
    for ours, theirs in zip(on_gpu, on_cpu, strict=True):
        assert ours.probabilities == pytest.approx(theirs.probabilities, abs=0.05)


@pytest.mark.gpu
def test_vat_trains_in_fp16(trainer_for):
    trainer = trainer_for(use_cpu=False, fp16=True, vat_eps=1.0, max_steps=8, logging_steps=1)
    trainer.train()
    assert all(0 < log["vat_loss"] < float("inf") for log in trainer.state.log_history[:-1])
