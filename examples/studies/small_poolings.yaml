# Poolings, layouts and LoRA on the first 28% of CommonsenseQA, with a model that two CPU cores can train.
seeds: 5
common:
  model_name_or_path: sentence-transformers/all-MiniLM-L6-v2
  train_file: data/commonsenseqa/train_rand_split.jsonl
  validation_file: data/commonsenseqa/dev_rand_split.jsonl
  max_train_samples: 2727
  num_train_epochs: 2
  freeze_embeddings: true
settings:
  native: {pooling: native}
  last4: {pooling: last4}
  choice_mean: {pooling: choice_mean}
  joint: {layout: joint}
  joint with LoRA: {layout: joint, use_peft: true}
