"""The speed-ups change no result, and leave no trace."""

import pytest
import torch

from hf_mcqa.modeling import speedups
from hf_mcqa.modeling.linear import linear
from hf_mcqa.modeling.speedups import PooledDropout

from equalities import DESCENT, assert_same, loss_and_gradients, trained_weights


@pytest.mark.parametrize("flags", [{}, {"mlm_alpha": 0.5}, {"layout": "joint"}])
def test_they_change_no_update(trainer_for, monkeypatch, flags):
    flags = DESCENT | flags | {"max_steps": 3, "per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}
    flags |= {"vat_eps": 1.0, "max_grad_norm": 1.0}
    quick = trained_weights(trainer_for(**flags))
    monkeypatch.setattr(speedups, "SPEEDUPS", {})
    assert_same(quick, trained_weights(trainer_for(**flags)), 1e-5)


def test_they_are_undone_together(trainer_for):
    model = trainer_for(dropout=0.1).model

    def state():
        embeddings = model.get_input_embeddings()
        hooks = sum(len(module._forward_hooks) + len(module._forward_pre_hooks) for module in model.modules())
        kinds = {type(module) for module in model.modules()}
        attention = model.config._attn_implementation
        return hooks, kinds, attention, embeddings.sparse, model.runner.narrows_last_layer

    before = state()
    with speedups.speed_up(model):
        assert all(now != then for now, then in zip(state(), before, strict=True))
    assert state() == before


def test_pooled_dropout_keeps_its_rate_and_its_mean():
    torch.manual_seed(0)
    output = PooledDropout(0.1)(torch.ones(999, 1001))
    assert (output == 0).float().mean().item() == pytest.approx(0.1, abs=2e-3)
    assert output.mean().item() == pytest.approx(1, abs=2e-3)


def test_pooled_masks_are_independent_and_follow_the_seed_alone():
    dropout, ones = PooledDropout(0.5), torch.ones(200, 64)
    torch.manual_seed(0)
    masks = torch.stack([dropout(ones).flatten() for _ in range(50)])
    assert (masks.corrcoef() - torch.eye(50)).abs().max() < 0.05
    dropout(torch.ones(5_000_000))  # the pool grows
    torch.manual_seed(0)
    assert torch.equal(dropout(ones).flatten(), masks[0])


def test_attention_on_a_few_rows_at_a_time_changes_no_gradient(trainer_for, monkeypatch):
    whole = loss_and_gradients(trainer_for(vat_eps=1.0))
    monkeypatch.setattr(speedups, "_MOST_SCORES", 1)
    assert_same(loss_and_gradients(trainer_for(vat_eps=1.0)), whole, 1e-5)


@pytest.mark.parametrize("is_frozen", [False, True])
def test_products_through_onednn_have_the_plain_gradients(monkeypatch, is_frozen):
    monkeypatch.setattr("hf_mcqa.modeling.linear._TRAINS_FASTER", True)
    input, bias = torch.randn(3, 5, 8, requires_grad=True), torch.randn(6, requires_grad=True)
    weight = torch.randn(6, 8, requires_grad=not is_frozen)
    trained, slope = [tensor for tensor in (input, weight, bias) if tensor.requires_grad], torch.randn(3, 5, 6)
    ours, plain = (product(input, weight, bias) for product in (linear, torch.nn.functional.linear))
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(*(torch.autograd.grad(output, trained, slope) for output in (ours, plain)))


@pytest.mark.parametrize("flags", [{}, {"vat_eps": 1.0}, {"gradient_accumulation_steps": 2, "mlm_alpha": 0.1}])
@pytest.mark.parametrize("family", ["bert", "albert"])
def test_lasting_gradients_change_no_update_in_bf16(trainer_for, monkeypatch, family, flags):
    flags = flags | DESCENT | {"bf16": True, "max_steps": 3, "per_device_train_batch_size": 4, "learning_rate": 1e-3}
    ours = trained_weights(trainer_for(family, **flags))
    monkeypatch.delitem(speedups.SPEEDUPS, speedups.LASTING_GRADIENTS)
    assert_same(ours, trained_weights(trainer_for(family, **flags)), 5e-5)


def test_vats_direction_costs_no_product_for_the_weights(monkeypatch):
    monkeypatch.setattr("hf_mcqa.modeling.linear._TRAINS_FASTER", True)
    monkeypatch.setattr("hf_mcqa.modeling.linear._HAS_ONEDNN", True)
    products = []
    monkeypatch.setattr(
        "hf_mcqa.modeling.linear._product", lambda *parts: products.append(1) or torch.nn.functional.linear(*parts)
    )
    input, layer = torch.randn(3, 4, requires_grad=True), torch.nn.Linear(4, 5)
    output = linear(input, layer.weight, layer.bias).sum()
    torch.autograd.grad(output, input, retain_graph=True)
    assert len(products) == 2
    output.backward()
    assert len(products) == 4
