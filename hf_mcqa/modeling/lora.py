"""LoRA for an encoder, through peft. A decoder's is in `adapters`."""

from torch import nn

from hf_mcqa.modeling.model import ChoiceModel


def add_lora(model: ChoiceModel, rank: int, alpha: int, dropout: float) -> None:
    """Adapt every linear layer of the encoder in place, and keep training the heads that were not pretrained."""
    import peft

    network, encoder = model.network, model.network.base_model
    inside = {id(module) for module in encoder.modules()}
    targets = [
        name
        for name, module in network.named_modules()
        if isinstance(module, nn.Linear) and id(module) in inside and "pooler" not in name
    ]
    heads = set(model.untrained) - {"scorer"}
    if model.scorer is None and model.masked_lm is not network:
        heads = {name for name, child in network.named_children() if child is not encoder and list(child.parameters())}
        if getattr(encoder, "pooler", None) is not None:
            heads.add(f"{network.base_model_prefix}.pooler")
    config = peft.LoraConfig(
        r=rank, lora_alpha=alpha, lora_dropout=dropout, target_modules=targets, modules_to_save=sorted(heads) or None
    )
    model.views["peft"] = peft.get_peft_model(network, config)
    if hasattr(model, "mlm_head"):
        model.mlm_head.requires_grad_(False)
