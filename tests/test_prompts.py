"""Any question, asked through the pretrained masked-LM head."""

import json
import math
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import transformers

from hf_mcqa import DataCollatorForCloze, Predictor, Question, SettingsError
from hf_mcqa.batching.examples import Cut

from tiny import SAMPLE, cloze_questions, mixed_questions, write_questions

CHOICES = ["water", "the garden", "unbelievably tall trees"]
LONG = ["the water of a very large and very deep sea", "trees"]


def scores(folder, questions, **flags):
    return [a.scores for a in Predictor.from_pretrained(folder, dtype="float32", **flags).predict(questions)]


def branches(folder, question, **settings):
    """The text of a question's trunk and of each branch, and what was cut."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    (example,) = DataCollatorForCloze(tokenizer, scoring="auto", **settings).encode([question])
    (tree,) = example.sequences
    assert tree.length <= settings.get("max_seq_length", 512)
    groups = [[id for id, b in zip(tree.ids, tree.branches, strict=True) if b == n] for n in sorted(set(tree.branches))]
    return [tokenizer.decode(ids) for ids in groups], example.cut


@pytest.mark.parametrize("family", ["bert", "mpnet"])
def test_scores_equal_a_naive_computation(tiny, family):
    """MPNet reads no trees, so each of its branches stands alone behind the trunk."""
    model = transformers.AutoModelForMaskedLM.from_pretrained(tiny(family))
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny(family))
    trunk, stop, *choices = tokenizer(["Q: Where? A:", ".", *CHOICES], add_special_tokens=False)["input_ids"]
    trunk, end, mask = [tokenizer.cls_token_id, *trunk], [*stop, tokenizer.sep_token_id], [tokenizer.mask_token_id]
    assert len(choices[0]) == 1 < len(choices[1]) < len(choices[2])
    if family == "bert":
        parts = [trunk, mask + end, mask * 2 + end, *choices]
        owners = torch.tensor([number for number, part in enumerate(parts) for _ in part])
        sees = (owners[:, None] == owners) | (owners[:, None] == 0) | (owners == 0)
        positions = [step + bool(number) * len(trunk) for number, part in enumerate(parts) for step in range(len(part))]
        logits = model(
            input_ids=torch.tensor([[id for part in parts for id in part]]),
            position_ids=torch.tensor([positions]),
            attention_mask=torch.where(sees, 0.0, -1e9)[None, None],
        ).logits[0]
        one, two, *opened = logits.split(list(map(len, parts)))[1:]
    else:
        rows = [trunk + middle + end for middle in (mask, mask * 2, *choices)]
        one, two, *opened = (model(input_ids=torch.tensor([row])).logits[0, len(trunk) :] for row in rows)
    mean_length = sum(map(len, choices)) / len(choices)
    expected = []
    for ids, own in zip(choices, opened, strict=True):
        at_masks = [one[0, ids[0]]] if len(ids) == 1 else [two[0, ids[0]], *two[1, ids[1:]]]
        in_the_open = [own[step, id] for step, id in enumerate(ids)]
        expected.append((sum(at_masks) / math.sqrt(mean_length) + 0.2 * sum(in_the_open)).item() / len(ids))
    assert scores(tiny(family), Question("Where?", CHOICES)) == [pytest.approx(expected, abs=1e-3)]


@pytest.mark.parametrize("family", ["roberta", "modernbert", "deberta-v2", "longformer"])
def test_a_score_depends_neither_on_the_order_of_the_choices_nor_on_other_rows(tiny, family):
    questions = [q for pair in zip(mixed_questions(4), cloze_questions(4), strict=True) for q in pair]
    together = scores(tiny(family), questions)
    predictor = Predictor.from_pretrained(tiny(family), dtype="float32", packing=False)
    for question, expected in zip(questions, together, strict=True):
        (alone,) = predictor.predict(replace(question, choices=question.choices[::-1]))
        assert alone.scores[::-1] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("question", "prompt", "expected"),
    [
        (Question("Who?", ["you", "a b"]), None, "<s>Q: Who? A:|<mask>.</s>|<mask><mask>.</s>| you| a b"),
        (Question("Who?", ["a.", "b."], context="So."), None, "<s>So. Q: Who? A:|<mask>.</s>| a| b"),
        (Question("Who?", ["a.", "a"]), "{question} {answer}", "<s>Who?|<mask></s>|<mask><mask></s>| a.| a"),
        (
            Question("{Who}?", ["a", "b"], context="So."),
            r"{question} In {context}\n{{{answer}}}",
            "<s>{Who}? In So.\n{|<mask>}</s>|a|b",
        ),
        (Question("Who?", ["a", "b"], evidence=[["c."], []]), None, "<s>Q: Who? A:|<mask>.</s>| a c.| b"),
        (Question("Is _ so?", ["a", "b"], evidence=[["c."], []]), None, "<s>Is|<mask> so?</s>| a c.| b"),
        (Question("In ___ .", LONG[:1] * 2), None, f"<s>In|<mask><mask>.</s>| {LONG[0]}| {LONG[0]}"),
        (Question("Is _ so?", ["a", "b"], None, "So.", evidence=[["c"], []]), None, "<s>So. Is|<mask> so?</s>| a c| b"),
        (Question("a _ b _", ["a", "b"]), None, "<s>Q: a _ b _ A:|<mask>.</s>| a| b"),
    ],
)
def test_what_the_model_reads(tiny, question, prompt, expected):
    texts, cut = branches(tiny("roberta"), question, prompt=prompt)
    assert "|".join(texts).replace(" <mask>", "<mask>").replace("  ", " ") == expected
    assert not cut


def test_japanese_gets_its_own_prompt_row_by_row(tiny):
    japanese, english = (branches(tiny("roberta"), Question(s, ["水", "空"]))[0] for s in ("魚はどこ？", "Where?"))
    assert (japanese[0], english[0].strip()) == ("<s>魚はどこ？答えは「", "<s>Q: Where? A:")


@pytest.mark.parametrize(
    ("question", "cut", "end"),
    [
        (Question("Who?", ["a", "b"], context="c " * 40), Cut.PASSAGE, "c Q: Who? A:"),
        (Question("c " * 40 + "Who?", ["a", "b"], context="d"), Cut.STEM, "c Who? A:"),
        (Question("Who?", ["a " * 40, "b"]), Cut.CHOICE, "A:"),
        (Question("Who?", ["a", "b"], evidence=[["c " * 40], []]), Cut.EVIDENCE, "Q: Who? A:"),
    ],
)
def test_a_long_question_keeps_the_end_of_its_prompt(tiny, question, cut, end):
    (trunk, *_), found = branches(tiny("roberta"), question, max_seq_length=24)
    assert (found, trunk.strip()[-len(end) :]) == (cut, end)


@pytest.mark.parametrize(
    "prompt",
    [
        "",
        "{question}",
        "{answer}",
        "{question}{answer}{answer}",
        "{question} {choice}",
        "{question.x}{answer}",
        "{question} {answer!r}",
        "{question} {answer} {context}",
        "{question} {answer} }",
        "{question}{answer}{}",
    ],
)
def test_a_bad_prompt_is_refused_before_the_model_loads(prompt):
    with pytest.raises(SettingsError, match="--prompt"):
        Predictor.from_pretrained("./no-such-model", prompt=prompt)


def test_an_unused_prompt_is_pointed_out(tiny, caplog):
    scores(tiny(), Question("In ___.", CHOICES), prompt="{question} {answer}")
    assert "prompt is not used" in caplog.text


def test_every_command_takes_a_file_of_both_kinds_and_the_model_keeps_its_prompt(train, command, tmp_path):
    mixed = mixed_questions(6) + cloze_questions(6) + [Question("Fish live in ___.", LONG, 0)]
    file, prompt = write_questions(tmp_path / "mixed.jsonl", mixed), "{question} It is {answer}!"
    outcome = train(train_file=file, validation_file=file, prompt=prompt, vat_eps=1, mlm_alpha=0.1)
    assert f"cloze layout (its masked-LM head answers in {prompt!r} or in the blank)" in outcome.err
    saved = [json.loads(line)["probabilities"] for line in Path("run/eval_predictions.jsonl").read_text().splitlines()]
    flags = ["--model_name_or_path", "run", "--dtype", "float32"]
    answers = command("predict", *flags, "--test_file", file).rows
    assert [row["probabilities"] for row in answers] == [pytest.approx(row, abs=1e-4) for row in saved]
    other = command("predict", *flags, "--test_file", file, "--prompt", "{question} {answer}").rows
    assert [a == b for a, b in zip(answers[:6], other, strict=False)] == [False] * 6
    assert json.loads(command("evaluate", *flags, "--validation_file", file).out)["n"] == len(mixed)
    assert command("explain", *flags, "--test_file", file, "--output_file", "page.html").status == 0


def test_training_starts_from_the_untrained_models_own_answers(trainer_for, tiny):
    questions = SAMPLE[:4]
    found = trainer_for(questions=questions).predict(questions).predictions
    assert found.tolist() == [pytest.approx(row, abs=1e-4) for row in scores(tiny(), questions)]


@pytest.mark.parametrize(
    ("stock", "settings", "flags", "layout"),
    [
        ("AutoModelForMaskedLM", {}, {}, "cloze"),
        ("AutoModelForMaskedLM", {}, {"pooling": "choice_mean"}, "pair"),
        ("AutoModelForMaskedLM", {}, {"question_prefix": "Q: "}, "pair"),
        ("AutoModel", {}, {}, "joint"),
        ("AutoModelForMultipleChoice", {}, {}, "pair"),
        ("AutoModelForSequenceClassification", {"num_labels": 1}, {}, "pair"),
        ("AutoModelForSequenceClassification", {"num_labels": 3}, {}, "joint"),
    ],
)
def test_the_default_is_the_best_that_the_model_can_do(train, tiny, tmp_path, stock, settings, flags, layout):
    getattr(transformers, stock).from_pretrained(tiny(), **settings).save_pretrained(tmp_path / "start")
    transformers.AutoTokenizer.from_pretrained(tiny()).save_pretrained(tmp_path / "start")
    outcome = train(model_name_or_path="start", **flags)
    assert f"Model start, {layout} layout" in outcome.err
    assert ("has no masked-LM head" in outcome.err) == (layout == "joint")


def test_a_prompt_for_a_model_with_no_masked_lm_head_says_what_is_missing(train, tiny):
    outcome = train(model_name_or_path=tiny("xlnet"), prompt="{question} {answer}")
    assert outcome.status == 2
    assert "no trained masked-LM head" in outcome.err
