# OpenBookQA with and without its facts, and in both layouts, with a model that two CPU cores can train. First:
#   hf-mcqa index data/openbookqa/openbook.txt --output_dir book
seeds: 5
common:
  model_name_or_path: sentence-transformers/all-MiniLM-L6-v2
  train_file: data/openbookqa/train.jsonl
  validation_file: data/openbookqa/dev.jsonl
  num_train_epochs: 1
  freeze_embeddings: true
settings:
  joint: {layout: joint}
  joint with facts: {layout: joint, index: book, evidence_count: 2}
  pair: {pooling: choice_mean}
