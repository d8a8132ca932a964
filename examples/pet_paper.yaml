# The settings of Schick and Schütze (2021), for AG's News with 10 labels: hf-mcqa pet examples/pet_paper.yaml
task: agnews
model_name_or_path: FacebookAI/roberta-large
train_file: data/ag_news/train.csv
unlabeled_file: data/ag_news/train.csv
validation_file: data/ag_news/test.csv
num_labeled: 10
max_unlabeled_samples: 40000
max_seq_length: 256
repetitions: 3
centre_logits: false
# Each member's batch is 4 labelled and 12 unlabelled examples. Their alpha of 1e-4 is ours / (1 + ours).
member_batch_size: 4
unlabeled_ratio: 3
mlm_alpha: 1.0001e-4
member_steps: 1000
member_learning_rate: 1e-5
# The final classifier.
learning_rate: 1e-5
max_steps: 5000
warmup_steps: 0
