# Does VAT help Japanese BERT on the first 28% of JCommonsenseQA? The reference: 72.0 without, 73.7 with.
seeds: 10
common:
  model_name_or_path: tohoku-nlp/bert-base-japanese-v2
  train_file: data/jcommonsenseqa/train-v1.3.json
  validation_file: data/jcommonsenseqa/valid-v1.3.json
  layout: pair
  max_train_samples: 2502
  max_seq_length: 64
  per_device_train_batch_size: 4
  learning_rate: 5e-5
  lr_scheduler_type: constant
  warmup_steps: 0
  num_train_epochs: 2
settings:
  plain:
  vat: {vat_eps: 1, vat_scale: absolute, vat_xi: 10, vat_alpha: 0.1, vat_symmetric: false}
