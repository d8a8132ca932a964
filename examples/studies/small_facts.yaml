# The pair and joint layouts on part of OpenBookQA, with a model that two CPU cores can train.
seeds: 3
common:
  model_name_or_path: sentence-transformers/all-MiniLM-L6-v2
  train_file: data/openbookqa/train.jsonl
  validation_file: data/openbookqa/dev.jsonl
  max_train_samples: 2500
  num_train_epochs: 2
  freeze_embeddings: true
settings:
  pair: {pooling: choice_mean}
  joint: {layout: joint}
