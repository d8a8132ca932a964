"""From text to tensors: tokens, truncation, packing, and the collator."""
