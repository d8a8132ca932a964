# VAT against none on the first 28% of CommonsenseQA, with a model that two CPU cores can train.
seeds: 5
common:
  model_name_or_path: sentence-transformers/all-MiniLM-L6-v2
  train_file: data/commonsenseqa/train_rand_split.jsonl
  validation_file: data/commonsenseqa/dev_rand_split.jsonl
  max_train_samples: 2727
  layout: joint
  vat_scale: absolute
  freeze_embeddings: true
settings:
  none:
  vat: {vat_eps: 1.0}
