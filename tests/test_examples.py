"""Every example, and the README's Python, runs with a tiny model."""

import json
import re
import shutil
import string
from pathlib import Path

import pytest
import transformers
from accelerate.commands.config.config_args import load_config_from_file

from hf_mcqa import Question
from hf_mcqa.batching.tokens import TextTokenizer
from hf_mcqa.pet import load_task
from hf_mcqa.tasks.pattern import PatternTask

from tiny import SAMPLE, write_questions

ROOT = Path(__file__).parents[1]
#: What each notebook's last results look like.
PRINTED = {
    "commonsenseqa_albert": r"'runs': 2, 'n': 2, 'accuracy': [01]\.\d",
    "jcommonsenseqa_vat": r"scores (\d+\.\d points (above|below)|the same as)",
    "pet_own_task": r"(?s)\| final classifier +\|[ |]+\d+\.\d.*probabilities=\[0\.\d",
    "small_decoder": r"(?s)five shots \{'accuracy': [01]\.\d.*log-likelihoods: \[-\d",
    "toeic_attention": r"\{'accuracy': [01]\.\d+, .*'n': [1-9]",
}


def examples(pattern):
    return pytest.mark.parametrize("file", sorted((ROOT / "examples").glob(pattern)), ids=lambda file: file.name)


@pytest.fixture
def facts(tmp_path):
    (tmp_path / "facts.txt").write_text("\n".join(f"{q.stem[:-1]} is {q.answer}" for q in SAMPLE))
    return "facts.txt"


@examples("studies/*.yaml")
def test_studies(command, tiny, questions_file, facts, file):
    for index in re.findall(r"\bindex: ([\w-]+)", file.read_text()):
        command("index", facts, "--output_dir", index)
    data = ["--train_file", questions_file, "--validation_file", questions_file]
    if "teacher" in file.read_text():
        asked = ["--test_file", questions_file, "--with_scores", "--output_file", "teacher.jsonl"]
        command("predict", "--model_name_or_path", tiny("gpt2"), *asked)
    for pool in re.findall(r"unlabeled_file: ([\w./-]+)", file.read_text()):
        Path(pool).parent.mkdir(parents=True)
        shutil.copy(questions_file, pool)
    outcome = command("study", file, "--seeds", 1, "--model_name_or_path", tiny("albert"), *data, "--max_steps", 1)
    assert outcome.status == 0, outcome.err
    assert "nothing can be concluded" in outcome.out


def test_the_pet_papers_settings(command, tiny, tmp_path):
    for name, part in (("train", SAMPLE[:20]), ("test", SAMPLE[20:24])):
        (tmp_path / "data/ag_news").mkdir(parents=True, exist_ok=True)
        rows = (f'"{q.label + 1}","{q.answer}","{q.stem}"\n' for q in part)
        (tmp_path / f"data/ag_news/{name}.csv").write_text("".join(rows))
    small = ["--member_steps", 1, "--max_steps", 1, "--pattern_indices", 0]
    outcome = command("pet", ROOT / "examples/pet_paper.yaml", "--model_name_or_path", tiny("roberta"), *small)
    assert outcome.status == 0, outcome.err
    assert "pattern 0, repetition 3" in outcome.out


@examples("tasks/*.yaml")
def test_tasks_with_verbalizers_of_several_tokens(file):
    letters = sorted(set(file.read_text("utf-8") + string.ascii_letters) - set(string.whitespace))
    pieces = [(piece, -1.0) for piece in ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "▁", *letters]]
    tokenizer, task = transformers.XLMRobertaTokenizer(vocab=pieces), load_task(str(file))
    record = Question("abc", task.form.labels, columns=dict.fromkeys(task.form.fields, "abc"))
    for prompt in task.prompts:
        tokenize = TextTokenizer(tokenizer)
        (example,) = PatternTask.of(prompt, tokenize, 64).encode([record], tokenize)
        for choice, phrases in enumerate(prompt.verbalizer.values()):
            read = tokenizer.convert_ids_to_tokens([read.token for read in example.reads if read.choice == choice])
            assert len(read) > len(phrases)
            assert all(phrase[:-1].replace(" ", "▁") in "".join(read) for phrase in phrases)


@examples("accelerate/*.yaml")
def test_launcher_configurations(file):
    assert load_config_from_file(str(file)).num_processes > 1


@examples("notebooks/*.ipynb")
def test_notebooks(command, tiny, questions_file, facts, tmp_path, capsys, file):
    (tmp_path / "reviews").mkdir()
    for split, part in (("train", SAMPLE[:8]), ("test", SAMPLE[8:16])):
        rows = "".join(f'"{q.stem}",{number % 2}\n' for number, q in enumerate(part))
        (tmp_path / f"reviews/{split}.csv").write_text(f"text,label\n{rows}")
    small = {"model": tiny(), "data": {"train_file": questions_file}, "training": {"max_steps": 1}, "corpus": facts}
    small |= {"seeds": [1, 2], "sizes": {"member_steps": 1}, "dataset": str(tmp_path / "reviews")}
    small |= {"decoder": tiny("llama"), "solved_file": questions_file, "held_out_file": questions_file}
    names = {}
    for cell in json.loads(file.read_text("utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
            names |= small if "parameters" in cell["metadata"].get("tags", ()) else {}
    assert re.search(PRINTED[file.stem], capsys.readouterr().out)


def test_the_readmes_python(command, tiny, tmp_path, capsys):
    for name in ("train", "dev"):
        write_questions(tmp_path / f"{name}.jsonl", SAMPLE[:8])
    snippets = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)
    exec("\n".join(snippets).replace("FacebookAI/roberta-base", tiny("roberta")), {})
    assert re.search(r"^(in water|in trees) \[0\.", capsys.readouterr().out, re.MULTILINE)
