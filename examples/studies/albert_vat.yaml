# VAT against none on the first 28% of CommonsenseQA. Add --layout pair for an ordinary multiple-choice head.
seeds: 5
common:
  model_name_or_path: albert/albert-base-v2
  train_file: data/commonsenseqa/train_rand_split.jsonl
  validation_file: data/commonsenseqa/dev_rand_split.jsonl
  max_train_samples: 2727
settings:
  none:
  vat: {vat_eps: 1.0}
