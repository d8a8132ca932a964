"""What the equality tests share."""

from contextlib import nullcontext
from pathlib import Path

import torch
from safetensors.torch import load_file

from hf_mcqa.modeling.speedups import speed_up

#: Plain gradient descent shows a wrong gradient's size, which Adam would hide.
DESCENT = {
    "optim": "sgd",
    "learning_rate": 0.1,
    "max_grad_norm": 0.0,
    "warmup_steps": 0,
    "lr_scheduler_type": "constant",
}


def first_batch(trainer):
    return next(iter(trainer.get_train_dataloader()))


def loss_and_gradients(trainer):
    trainer.model.train()
    with speed_up(trainer.model) if trainer.model.packing else nullcontext():  # a padded model is the plain oracle
        loss = trainer.compute_loss(trainer.model, first_batch(trainer))
        loss.backward()
    return {"loss": loss.detach()} | {
        n: p.grad for n, p in trainer.model.named_parameters() if p.grad is not None and p.grad.any()
    }


def vat_direction(trainer, batch):
    model = trainer.model
    origin = trainer.adversary.origin(batch)
    clean = model(**batch, perturbation=origin).logits
    return trainer.adversary.direction(lambda d: model(**batch, perturbation=d).logits, clean, origin, batch)


def trained_weights(trainer):
    before = {name: weight.detach().clone() for name, weight in trainer.model.named_parameters()}
    trainer.train()
    after = dict(trainer.model.named_parameters())
    assert any(not torch.equal(before[name], after[name]) for name in before)
    return after


def assert_same(ours, theirs, tolerance=2e-4):
    """A gradient that is zero in theory, such as a key's bias, may be missing on one side."""
    assert ours.keys() & theirs.keys()
    for name in ours.keys() | theirs.keys():
        one = ours.get(name, theirs.get(name, 0) * 0)
        torch.testing.assert_close(
            one, theirs.get(name, one * 0), atol=tolerance, rtol=10 * tolerance, msg=lambda m, n=name: f"{n}: {m}"
        )


def saved_weights(folder):
    weights = {name: weight for file in Path(folder).glob("*.safetensors") for name, weight in load_file(file).items()}
    assert weights
    return weights


def contents(folder):
    """Every file below `folder`, with its bytes."""
    return {str(file.relative_to(folder)): file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}
