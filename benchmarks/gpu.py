"""All that a GPU has to show, with no network and no data: its tests, then training and prediction as tables.

The model is BERT base with random weights, and the questions are random words, about as many as in CommonsenseQA.
"""

import random
import subprocess
import sys
import tempfile
from argparse import Namespace
from pathlib import Path

import torch
import transformers

from benchmarks import prediction, training
from benchmarks.harness import hardware
from hf_mcqa import Question
from hf_mcqa.data.writing import write_json_lines

_QUESTIONS, _BATCH = 3_200, 32
_SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
_TRAINING = "stock stock-compiled pair default pair-graphs default-graphs default-vat-graphs default-graphs-compiled"
_TESTS = ["tests/test_devices.py", "tests/test_graphs.py"]
_PREDICTION = "padded default"


def _write_inputs(folder: Path) -> None:
    config = transformers.BertConfig()
    tokens = [*_SPECIALS, *"?:.qaw"]
    words = [f"w{number}" for number in range(config.vocab_size - len(tokens))]
    vocabulary = {token: id for id, token in enumerate(tokens + words)}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder / "model")
    transformers.BertForMaskedLM(config).save_pretrained(folder / "model")
    rng = random.Random(0)

    def text(length: float) -> str:
        return " ".join(rng.choices(words, k=int(length)))

    questions = (
        Question(text(5 + rng.gammavariate(3, 3.7)) + "?", [text(rng.choice([1, 1, 2, 2, 3])) for _ in range(5)], n % 5)
        for n in range(_QUESTIONS)
    )
    write_json_lines(folder / "questions.jsonl", (question.to_dict() for question in questions))


def main(setup: Namespace) -> None:
    """With no GPU, this rehearses on --questions questions."""
    root = Path(__file__).parents[1]
    tests = subprocess.run([sys.executable, "-m", "pytest", "-q", "-m", "gpu", *_TESTS], cwd=root, check=False)
    device, dtype = hardware(setup)
    name = torch.cuda.get_device_name() if device.type == "cuda" else device.type
    print(f"\n{name}, {dtype}, torch {torch.__version__}, transformers {transformers.__version__}\n", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        _write_inputs(Path(folder))
        size = {} if device.type == "cpu" else {"questions": _QUESTIONS, "batch": _BATCH}
        own = size | {"model": f"{folder}/model", "data": f"{folder}/questions.jsonl", "rounds": 1, "warm": True}
        for suite, usual in ((training, _TRAINING), (prediction, _PREDICTION)):
            suite.main(Namespace(**vars(setup) | own | {"only": setup.only or usual.split()}))
    if tests.returncode:
        sys.exit("The GPU tests failed, so these figures are not to be trusted.")
