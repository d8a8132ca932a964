# Four encoders on CommonsenseQA. Published dev accuracy: BERT 52.4, XLNet 60.6, RoBERTa 65.8, ALBERT 47.3.
seeds: 3
common:
  train_file: data/commonsenseqa/train_rand_split.jsonl
  validation_file: data/commonsenseqa/dev_rand_split.jsonl
  layout: pair
  question_prefix: "Q: "
  choice_prefix: "A: "
  max_seq_length: 80
settings:
  bert: {model_name_or_path: google-bert/bert-base-uncased}
  xlnet: {model_name_or_path: xlnet/xlnet-base-cased}
  roberta: {model_name_or_path: FacebookAI/roberta-base}
  albert: {model_name_or_path: albert/albert-base-v2}
