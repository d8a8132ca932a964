# Does a decoder's knowledge reach a small encoder? It has 500 labels, and the rest of ARC-Easy's training questions
# without theirs. First store the teacher's answers:
#
#   hf-mcqa predict --model_name_or_path HuggingFaceTB/SmolLM2-360M --test_file data/arc/ARC-Easy-Train.jsonl \
#       --with_scores --output_file teacher.jsonl
seeds: 5
common:
  model_name_or_path: sentence-transformers/all-MiniLM-L6-v2
  train_file: data/arc/ARC-Easy-Train.jsonl
  validation_file: data/arc/ARC-Easy-Dev.jsonl
  max_train_samples: 500
  freeze_embeddings: true
settings:
  alone:
  taught: {teacher: teacher.jsonl, unlabeled_file: data/arc/ARC-Easy-Train.jsonl, num_train_epochs: 1}
