"""The commands, and how each one's --help opens."""

from typing import NamedTuple


class Command(NamedTuple):
    #: It has a function of the command's name, and one for its flags.
    module: str
    summary: str
    example: str
    main_flags: str


COMMANDS = {
    "train": Command(
        "training",
        "fine-tune a model on multiple-choice or cloze questions",
        "--train_file questions.xlsx --output_dir my-run",
        "train_file validation_file model_name_or_path teacher vat_eps",
    ),
    "evaluate": Command(
        "answering",
        "score a model, and say how far its probabilities can be trusted",
        "--model_name_or_path my-run --validation_file dev.xlsx",
        "validation_file model_name_or_path",
    ),
    "predict": Command(
        "answering",
        "answer questions",
        "--model_name_or_path my-run --test_file test.xlsx --output_file answers.xlsx",
        "test_file model_name_or_path output_file min_probability",
    ),
    "audit": Command(
        "answering",
        "find wrong keys and other faults in a bank of questions",
        "bank.xlsx --output_file checked.xlsx",
        "output_file model_name_or_path",
    ),
    "convert": Command(
        "files", "show how a file is read", "questions.csv", "question_column choice_columns answer_column encoding"
    ),
    "inspect": Command(
        "files", "counts, label balance, duplicates and token lengths", "train.csv test.csv", "model_name_or_path task"
    ),
    "explain": Command(
        "answering",
        "write a page that shows where the model looked",
        "--test_file test.xlsx --output_file page.html",
        "test_file output_file model_name_or_path group_by",
    ),
    "pet": Command(
        "training",
        "train a classifier from a few labels, or none, with PET or iPET",
        "--train_file tickets.csv --output_dir tickets",
        "train_file unlabeled_file validation_file task method",
    ),
    "pretrain": Command(
        "training",
        "continue masked-LM training on your own text",
        "--train_file notes.txt --output_dir adapted",
        "train_file model_name_or_path",
    ),
    "study": Command(
        "studies",
        "run several settings over several seeds, and test the differences",
        "study.yaml --seeds 5",
        "seeds output_dir keep_weights",
    ),
    "compare": Command(
        "studies", "test the differences between finished runs", "runs/plain runs/taught", "validation_file json"
    ),
    "ensemble": Command(
        "studies", "combine finished runs", "runs/a runs/b --output_file answers.jsonl", "method output_file"
    ),
    "index": Command(
        "files", "build a BM25 index from a Wikipedia dump or text files", "facts.txt --output_dir facts", "output_dir"
    ),
    "retrieve": Command(
        "files", "find the best sentences for each choice", "questions.csv --index facts", "index evidence_count"
    ),
}
