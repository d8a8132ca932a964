# VAT with 500 labels; and with all of CommonsenseQA's training questions beside them, without their labels.
seeds: 5
common:
  model_name_or_path: albert/albert-base-v2
  train_file: data/commonsenseqa/train_rand_split.jsonl
  validation_file: data/commonsenseqa/dev_rand_split.jsonl
  max_train_samples: 500
settings:
  none:
  vat: {vat_eps: 1.0}
  vat with unlabelled: {vat_eps: 1.0, unlabeled_file: data/commonsenseqa/train_rand_split.jsonl, unlabeled_ratio: 3}
