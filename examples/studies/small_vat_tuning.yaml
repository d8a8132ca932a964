# VAT's settings, one change at a time. They are scored on a quarter of the training file, so dev stays untouched.
seeds: 2
common:
  model_name_or_path: sentence-transformers/all-MiniLM-L6-v2
  train_file: data/commonsenseqa/train_rand_split.jsonl
  validation_split: 0.25
  max_train_samples: 2727
  layout: joint
  vat_scale: absolute
  freeze_embeddings: true
settings:
  none:
  eps 1: {vat_eps: 1.0}
  eps 3: {vat_eps: 3.0}
  xi 1: {vat_eps: 1.0, vat_xi: 1.0}
  xi 10: {vat_eps: 1.0, vat_xi: 10.0}
  alpha 0.1: {vat_eps: 1.0, vat_alpha: 0.1}
  one-sided: {vat_eps: 1.0, vat_symmetric: false}
