"""From questions to tensors: layouts, truncation, packing and collators."""
