"""Scoring with a decoder LM. The oracle is its stock class, on one text at a time."""

import csv
import random
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
import transformers

from hf_mcqa import Predictor, Question
from hf_mcqa.batching.examples import Cut
from hf_mcqa.errors import DataError, ModelError, SettingsError
from hf_mcqa.explain import run_explain
from hf_mcqa.explain.attention import trace_layers
from hf_mcqa.inference import PredictOptions, run_evaluate, run_predict
from hf_mcqa.runs.verdict import wilson_interval
from hf_mcqa.tasks import defaults

from tiny import OTHER_DECODERS, SAMPLE, TREE_DECODERS, cloze_questions, mixed_questions, write_questions

FISH = Question("Where do fish live?", ["in the water", "in the trees", "in", "nowhere"], 0)


@cache
def stock(folder):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    return model, transformers.AutoTokenizer.from_pretrained(folder)


def likelihood(folder, context, reply, **options):
    model, tokenizer = stock(folder)
    start = tokenizer.encode(context, **options) if context else [tokenizer.bos_token_id]
    ids = tokenizer.encode(context + reply, **options) if context else start + tokenizer.encode(reply)
    with torch.no_grad():
        table = model(torch.tensor([ids])).logits[0].log_softmax(-1)
    return sum(table[at - 1, ids[at]].item() for at in range(len(start), len(ids)))


def asked(question):
    return f"{question.context}\nQuestion: {question.stem}\nAnswer:".lstrip()


def likelihoods(folder, question, before=""):
    return [likelihood(folder, before + asked(question), f" {choice}") for choice in question.choices]


def scores(folder, questions, **flags):
    return [answer.scores for answer in Predictor.from_pretrained(folder, dtype="float32", **flags).predict(questions)]


def close(expected):
    return [pytest.approx(row, abs=1e-3) for row in expected]


def tokens_run(predictor, questions):
    """How many tokens the network is given, padding included."""
    counts = []
    embeddings = predictor.model.network.get_input_embeddings()
    with embeddings.register_forward_hook(lambda module, inputs, output: counts.append(inputs[0].numel())):
        predictor.predict(questions)
    return sum(counts)


@pytest.fixture
def shots(tmp_path):
    return write_questions(tmp_path / "shots.jsonl", SAMPLE[100:110])


def shown(questions):
    return "".join(f"{asked(shot)} {shot.answer}\n\n" for shot in questions)


@pytest.mark.parametrize("family", TREE_DECODERS + OTHER_DECODERS)
def test_scores_equal_those_of_plain_rows_at_any_batch_size(tiny, shots, family):
    folder = tiny(family)
    questions = [FISH, replace(FISH, choices=["in", "in"]), *mixed_questions(6)]
    questions += [replace(question, context=questions[4].context) for question in SAMPLE[20:23]]
    assert Predictor.from_pretrained(folder).model.packing == (family in TREE_DECODERS)
    for count in (0, 1):
        expected = [likelihoods(folder, question, shown(SAMPLE[100 : 100 + count])) for question in questions]
        for flags in ({"batch_tokens": 1}, {"batch_tokens": 150}, {"batch_tokens": 5_000}, {"packing": False}):
            found = scores(folder, questions, scoring="sum", num_shots=count, shots_file=shots, **flags)
            assert found == close(expected), flags


def test_what_questions_share_is_run_once(tiny, shots):
    plain, with_shots = (
        Predictor.from_pretrained(tiny("llama"), scoring="sum", shots_file=file) for file in (None, shots)
    )
    tokenizer, questions = plain.collator.tokenize.tokenizer, SAMPLE[:60]
    alone = tokens_run(plain, questions)
    assert alone < 0.5 * sum(len(tokenizer.encode(f"{asked(q)} {choice}")) for q in questions for choice in q.choices)
    assert tokens_run(with_shots, questions) < 1.1 * alone + len(tokenizer.encode(shown(SAMPLE[100:105])))
    passage = " ".join(question.stem for question in SAMPLE[100:120])
    with_passage = [replace(question, context=passage) for question in questions[:4]]
    extra = tokens_run(plain, [*with_passage, *questions[4:]]) - alone
    assert extra < 2 * len(tokenizer.encode(passage))


def test_the_rules(tiny):
    folder = tiny("gpt2")
    sums = np.array(likelihoods(folder, FISH))
    priors = np.array([likelihood(folder, "", f" {choice}") for choice in FISH.choices])
    assert scores(folder, FISH, scoring="per_character") == close([sums / [12, 12, 2, 7]])
    assert scores(folder, FISH, scoring="pmi") == close([sums - priors])
    assert scores(folder, FISH) == close([sums - 0.6 * priors])


def by_letters(folder, question, order):
    listing = "".join(f"\n{letter}. {choice}" for letter, choice in zip("ABCD", order, strict=False))
    context = f"Question: {question.stem}{listing}\nAnswer:"
    return [likelihood(folder, context, f" {'ABCD'[order.index(choice)]}") for choice in question.choices]


def test_by_letter_each_choice_stands_in_each_place_whatever_the_files_order(tiny):
    folder, order = tiny("llama"), sorted(FISH.choices)
    expected = np.mean([by_letters(folder, FISH, order[shift:] + order[:shift]) for shift in range(4)], axis=0)
    for seed in range(3):
        places = random.Random(seed).sample(range(4), 4)
        shuffled = replace(FISH, choices=[FISH.choices[place] for place in places])
        assert scores(folder, shuffled, scoring="letter") == close([expected[places]])
    assert scores(folder, FISH, scoring="letter_as_listed") == close([by_letters(folder, FISH, FISH.choices)])


@pytest.mark.parametrize("last", ["All of the above", "Both A and B"])
def test_choices_that_name_others_keep_their_order(tiny, last):
    question = replace(FISH, choices=["water", "trees", last])
    assert scores(tiny("llama"), question, scoring="letter") == close(
        [by_letters(tiny("llama"), question, question.choices)]
    )


def test_an_instruction_stands_once_and_no_question_is_its_own_shot(tiny, shots):
    folder, prompt = tiny("llama"), r"Use {{one}} word.\n\nQuestion: {question}\nAnswer: {answer}"
    first, second, third = SAMPLE[100:103]
    questions = [FISH, replace(first, choices=first.choices[::-1])]
    before = ["Use {one} word.\n\n" + shown(pair) for pair in ([first, second], [second, third])]
    expected = [likelihoods(folder, question, text) for question, text in zip(questions, before, strict=True)]
    assert scores(folder, questions, scoring="sum", prompt=prompt, shots_file=shots, num_shots=2) == close(expected)


def test_a_chat_has_a_turn_for_each_shot_and_no_special_token_from_the_question(tiny, shots):
    folder, shot = tiny("llama"), SAMPLE[100]
    chat = f"<s>user\n{asked(shot)}</s><s>assistant\n{shot.answer}</s><s>user\n{asked(FISH)}</s><s>assistant"
    expected = [likelihood(folder, chat, f"\n{choice}", add_special_tokens=False) for choice in FISH.choices]
    assert scores(folder, FISH, scoring="sum", chat_template=True, shots_file=shots, num_shots=1) == close([expected])
    for is_chat in (False, True):
        collator = Predictor.from_pretrained(folder, chat_template=is_chat).collator
        (example,) = collator.encode([Question("What ends </s> a text?", ["</s> does", "none"])])
        assert example.sequences[0].ids.count(collator.tokenize.tokenizer.eos_token_id) == is_chat


@pytest.mark.parametrize(
    ("question", "pairs"),
    [
        (
            Question("Ann beat Bo so _ won.", ["Ann", "Bo"]),
            [("Ann beat Bo so Ann", " won."), ("Ann beat Bo so Bo", " won.")],
        ),
        (
            Question("Fish ___ in water.", ["live", "lives"]),
            [("Fish", " live in water."), ("Fish", " lives in water.")],
        ),
        (
            Question("It is ___ a box in water on it.", ["in", "on"]),
            [("It is", " in a box in water on it."), ("It is", " on a box in water on it.")],
        ),
        (Question("___ is it?", ["what", "who"]), [("", "What is it?"), ("", "Who is it?")]),
        (Question("It ___ a ___.", ["is .. cat", "am .. dog"]), [("It", " is a cat."), ("It", " am a dog.")]),
        (
            Question("A __1__ ran. It __2__ fast. We __3__.", ["was", "were"], blank=1),
            [("A ... ran. It", " was fast. We"), ("A ... ran. It", " were fast. We")],
        ),
    ],
)
def test_blanks(tiny, question, pairs):
    assert scores(tiny("gpt2"), question) == close([[likelihood(tiny("gpt2"), *pair) for pair in pairs]])


def test_in_a_prompt_only_the_blank_that_is_asked_about_looks_like_one(tiny):
    question = Question("A ___ ran. It ___ fast.", ["was", "were"], blank=1)
    expected = [likelihood(tiny("gpt2"), "A ... ran. It ___ fast. =", f" {word}") for word in question.choices]
    assert scores(tiny("gpt2"), question, scoring="sum", prompt="{question} = {answer}") == close([expected])


def test_a_token_that_merges_across_the_seam_is_still_scored(tiny):
    folder, question = tiny("gpt2"), Question("Fish live in th", ["e water", "x"])
    expected = [likelihood(folder, "Fish live in", ending) for ending in (" the water", " thx")]
    assert scores(folder, question, scoring="sum", prompt="{question}{answer}") == close([expected])


def test_all_choices_read_the_same_evidence(tiny):
    question = replace(
        FISH, choices=["water", "trees"], evidence=[["Fish swim.", "Rain."], ["Birds fly.", "Fish swim."]]
    )
    expected = likelihoods(tiny("llama"), question, "Rain.\nFish swim.\nBirds fly.\n")
    assert scores(tiny("llama"), question, scoring="sum") == close([expected])


def test_a_long_question_gives_way_from_its_start_and_says_so(tiny, shots):
    long = " ".join(question.stem for question in SAMPLE[:20])
    predictor = Predictor.from_pretrained(tiny("llama"), scoring="sum", max_seq_length=64, shots_file=shots)
    questions = [FISH, replace(FISH, context=long), replace(FISH, stem=long), replace(FISH, choices=[long, "no"])]
    examples, tokenizer = predictor.collator.encode(questions), predictor.collator.tokenize.tokenizer
    assert [example.cut for example in examples] == [Cut.PROMPT, Cut.PASSAGE, Cut.STEM, Cut.CHOICE]
    for example in examples:
        assert max(len(sequence.ids) for sequence in example.sequences) == 64
        assert tokenizer.decode(example.sequences[0].ids).startswith("<s>")
        assert "\nAnswer:" in tokenizer.decode(example.sequences[0].ids)
    assert all(answer.truncated for answer in predictor.predict(questions))


@pytest.mark.parametrize("scoring", ["auto", "sum", "per_character", "pmi"])
def test_evaluate_gives_acc_and_acc_norm_whatever_the_rule(tiny, scoring):
    folder, questions = tiny("gpt2"), SAMPLE[:40]
    sums = [np.array(likelihoods(folder, question)) for question in questions]
    results = run_evaluate(folder, questions, PredictOptions(scoring=scoring, dtype="float32"))
    pairs = list(zip(sums, questions, strict=True))
    acc = np.mean([row.argmax() == q.label for row, q in pairs])
    acc_norm = np.mean([(row / list(map(len, q.choices))).argmax() == q.label for row, q in pairs])
    assert acc != acc_norm
    assert (results["acc"], results["acc_norm"]) == (acc, acc_norm)
    assert results["acc_norm_interval"] == wilson_interval(acc_norm, 40)


def test_predict_can_give_each_choices_score(command, tiny, tmp_path):
    questions, folder = mixed_questions(3), tiny("gpt2")
    words = ["predict", "--model_name_or_path", folder, "--scoring", "sum", "--dtype", "float32", "--with_scores"]
    words += ["--test_file", write_questions(tmp_path / "q.jsonl", questions)]
    expected = close(likelihoods(folder, question) for question in questions)
    assert [row["scores"] for row in command(*words).rows] == expected
    assert command(*words, "--output_file", "a.csv").status == 0
    with (tmp_path / "a.csv").open(encoding="utf-8-sig") as file:
        rows = [[row[f"score {number}"] for number in range(1, 5)] for row in csv.DictReader(file)]
    assert [[float(cell) for cell in row if cell] for row in rows] == expected


@pytest.mark.parametrize(
    ("family", "flags", "error", "message"),
    [
        ("bert", {"layout": "causal"}, ModelError, "is for decoder LMs"),
        ("bert", {"scoring": "pmi"}, SettingsError, "not for the cloze layout"),
        ("bert", {"num_shots": 2}, SettingsError, "does not apply"),
        ("gpt2", {"scoring": "one_pass"}, SettingsError, "not for the causal layout"),
        ("gpt2", {"num_shots": 2}, SettingsError, "Name a --shots_file"),
        ("gpt2", {"num_shots": 3, "shots_file": SAMPLE[:2] * 2}, SettingsError, "there are only 2"),
        ("gpt2", {"scoring": "letter"}, DataError, "more choices than there are letters"),
    ],
)
def test_mistakes_are_named(tiny, family, flags, error, message):
    with pytest.raises(error, match=message):
        scores(tiny(family), Question("Which?", list(map(str, range(27)))), **flags)


@pytest.mark.parametrize("family", ["gpt2", "llama", "gemma2"])
def test_the_page_weighs_attention_by_what_each_head_really_adds(tiny, family):
    predictor = Predictor.from_pretrained(tiny(family), dtype="float32")
    model, outputs = predictor.model, []
    name = model.runner.architecture.attention_output
    projection = next(module for path, module in model.network.named_modules() if path.endswith(name))
    with projection.register_forward_hook(lambda module, inputs, output: outputs.append(output)):
        layer = trace_layers(model, {"input_ids": torch.arange(9, 20)[None], "attention_mask": torch.ones(1, 11)})[0]
    added = torch.einsum("rhft,rths,dhs->rfd", layer.weights, layer.values, layer.projection)
    torch.testing.assert_close(added, outputs[0], atol=1e-4, rtol=1e-4)  # a new model's biases are 0
    assert '"water"' in run_explain(predictor, [FISH]).html


def test_a_hybrid_gets_a_page_and_a_recurrent_model_a_message(tiny):
    assert '"water"' in run_explain(tiny("lfm2"), [FISH]).html
    with pytest.raises(ModelError, match="does not have one attention weight"):
        run_explain(tiny("mamba"), [FISH])


@pytest.fixture
def tiny_defaults(tiny, monkeypatch):
    families = {(False, False): "roberta", (True, False): "japanese", (False, True): "llama", (True, True): "qwen3"}
    monkeypatch.setattr(defaults, "MODELS", {kind: tiny(family) for kind, family in families.items()})


def test_with_no_model_each_kind_of_question_gets_its_own(tiny, tiny_defaults, caplog):
    kinds = {
        "llama": SAMPLE[:2],
        "roberta": cloze_questions(2),
        "qwen3": [Question("魚はどこに住む?", ["水", "空"], 0), Question("魚", ["水", "空"], 1)],
        "japanese": [Question("魚は___を泳ぐ。", ["水", "空"], 0), Question("鳥は___を飛ぶ。", ["水", "空"], 1)],
    }
    mixed = [questions[turn] for turn in (0, 1) for questions in kinds.values()]
    options = PredictOptions(dtype="float32")
    with caplog.at_level("INFO", "hf_mcqa"):
        found = [answer.scores for answer in run_predict(None, mixed, options)]
    own = [scores(tiny(family), questions) for family, questions in kinds.items()]
    assert found == close(rows[turn] for turn in (0, 1) for rows in own)
    assert all(f"{tiny(family)} answers 2 of the 8 questions" in caplog.text for family in kinds)
    assert run_evaluate(None, mixed, options)["n"] == 8
    page = run_explain(None, mixed, options=options).html
    assert page.index(SAMPLE[0].stem) < page.index("It is ___ today") < page.index(SAMPLE[1].stem)


@pytest.mark.parametrize(
    ("questions", "flags", "family"),
    [
        (SAMPLE[:20] + cloze_questions(1), {}, "llama"),
        (cloze_questions(2), {"scoring": "pmi"}, "llama"),
        (SAMPLE[:2], {"layout": "cloze"}, "roberta"),
    ],
)
def test_a_rare_kind_or_a_flag_leaves_one_default(tiny, tiny_defaults, questions, flags, family):
    assert list(defaults.models_to_answer(questions, PredictOptions(**flags))) == [tiny(family)]
