# ALBERT xxlarge with and without Wikipedia. The reference: 80.6 over five seeds, 83.7 as an ensemble.
#   hf-mcqa index enwiki-latest-pages-articles.xml.bz2 --output_dir wikipedia-index
#   hf-mcqa study examples/studies/commonsenseqa_albert.yaml
#   hf-mcqa ensemble runs/commonsenseqa_albert/plain --output_file ensemble.jsonl
seeds: 5
common:
  model_name_or_path: albert/albert-xxlarge-v2
  train_file: data/commonsenseqa/train_rand_split.jsonl
  validation_file: data/commonsenseqa/dev_rand_split.jsonl
  pooling: last4
  question_prefix: "Q: "
  choice_prefix: "A: "
  per_device_train_batch_size: 16
  learning_rate: 1e-5
  max_steps: 2000
  warmup_steps: 608
settings:
  plain: {max_seq_length: 80}
  wikipedia: {max_seq_length: 256, index: wikipedia-index}
