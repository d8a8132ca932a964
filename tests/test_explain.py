import base64
import json
import re

import numpy as np
import pytest
import torch
import transformers

from hf_mcqa import Predictor, Question
from hf_mcqa.batching.batches import Batcher
from hf_mcqa.data.kinds import question_kind
from hf_mcqa.explain import run_explain
from hf_mcqa.explain.attention import trace_layers, value_norms
from hf_mcqa.explain.page import join_words
from hf_mcqa.inference import PredictOptions

from tiny import PACKED, cloze_questions, mixed_questions, write_questions


def cards_of(page):
    return json.loads(re.search(r'id="data">(.*?)</script>', page.html, re.DOTALL)[1])


@pytest.mark.parametrize("family", PACKED)
def test_the_weighted_vectors_add_up_to_the_attention_layers_real_output(tiny, family):
    predictor = Predictor.from_pretrained(tiny(family), dtype="float32")
    model, outputs = predictor.model, []
    for name, module in model.network.named_modules():
        if name.endswith(model.runner.architecture.attention_output):
            module.register_forward_hook(
                lambda m, _, output: outputs.append(output - (0 if m.bias is None else m.bias))
            )
    batch = Batcher(0, packing=False)(predictor.collator.encode(cloze_questions(2)))
    layers = trace_layers(model, batch)
    assert len(layers) == 3
    for layer, output in zip(layers, outputs, strict=True):
        vectors = torch.einsum("bths,ohs->bhto", layer.values, layer.projection)
        torch.testing.assert_close(torch.einsum("bhqt,bhto->bqo", layer.weights, vectors), output, atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(value_norms(layer), vectors.norm(dim=-1), atol=1e-4, rtol=1e-4)


def test_the_page_holds_the_stock_models_attention_from_the_blank(tiny):
    page = run_explain(
        tiny(), [Question("What ___ water", ["like", "do not like"])], options=PredictOptions(dtype="float32")
    )
    (view,) = cards_of(page)[0]["views"]
    assert view["words"] == ["what", "___", "water"]
    shares = (np.frombuffer(base64.b64decode(view["shades"]), np.uint8).reshape(2, 3, 2, 5) / 255) ** 2
    model = transformers.AutoModelForMaskedLM.from_pretrained(tiny(), attn_implementation="eager")
    inputs = transformers.AutoTokenizer.from_pretrained(tiny())("What [MASK] water", return_tensors="pt")
    weights = model(**inputs, output_attentions=True).attentions[-1][0, :, 2].detach().numpy()
    expected = np.column_stack([weights[:, 1:4], weights[:, 0] + weights[:, 4]])
    np.testing.assert_allclose(shares[0, -1, :, :4], expected, atol=0.005)
    assert page._repr_html_().startswith("<iframe sandbox")


@pytest.mark.parametrize(
    ("family", "text", "words"),
    [
        ("bert", "unbelievable fish, too", ["unbelievable", "fish", ",", "too"]),
        ("roberta", "Unbelievable fish, too", ["Unbelievable", "fish", ",", "too"]),
        ("xlm-roberta", "Unbelievable fish too", ["Unbelievable", "fish", "too"]),
        ("japanese", "魚は水の中", ["魚", "は", "水", "の", "中"]),
    ],
)
def test_sub_words_are_joined(tiny, family, text, words):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny(family))
    found, specials = join_words(tokenizer, tuple(tokenizer(text)["input_ids"]))
    assert ([word.text for word in found], len(specials)) == (words, 2)


@pytest.mark.parametrize(
    ("choices", "kind"),
    [
        ("suffer|suffers|suffering|suffered", "tense"),
        ("will go|has gone|goes|going", "tense"),
        ("quick|quickly|quickness|quicken", "word form"),
        ("across|into|between|despite", "function word"),
        ("receipt|recipe|reception|recipient", "vocabulary"),
        ("making|make|makes|made", "tense"),
        ("will|is|was|has been", "tense"),
        ("despite|due to|provided that|in addition", "function word"),
        ("picks up|hangs up|turns down|breaks down", "vocabulary"),
        ("は|が", "other"),
    ],
)
def test_kinds_of_question(choices, kind):
    assert question_kind(choices.split("|")) == kind


@pytest.mark.parametrize(
    ("family", "flags"),
    [
        ("bert", {"layout": "pair"}),
        ("modernbert", {"layout": "pair"}),
        ("deberta-v2", {"layout": "joint"}),
        ("xlnet", {}),
    ],
)
def test_multiple_choice_shows_the_chosen_and_the_right_choice(trainer_for, family, flags):
    trainer = trainer_for(family, max_steps=1, **flags)
    trainer.train()
    trainer.save_model()
    for card in cards_of(run_explain(trainer.args.output_dir, mixed_questions())):
        assert [view["choice"] for view in card["views"]] == list(dict.fromkeys([card["prediction"], card["label"]]))


def test_a_tree_shows_its_branches_apart(tiny):
    (card,) = cards_of(run_explain(tiny(), [Question("What?", ["water", "the water"])]))
    assert " ".join(card["views"][0]["words"]) == "q : what ? a : │ ___ . │ ___ ___ . │ water │ the water"


def test_beyond_its_limit_the_command_says_what_it_left_out(command, tiny, tmp_path):
    file = write_questions(tmp_path / "q.jsonl", cloze_questions())
    outcome = command(
        "explain", "--model_name_or_path", tiny(), "--test_file", file, "--output_file", "p.html", "--max_questions", 3
    )
    assert "first 3 of 8 questions" in outcome.err
    assert "first 3 of 8 questions" in (tmp_path / "p.html").read_text("utf-8")


def test_japanese_is_shaded_by_word_whatever_the_tokenizer():
    text = "図書館で勉強します"
    pieces = [(piece, -1.0) for piece in ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "▁", *text]]
    tokenizer = transformers.XLMRobertaTokenizer(vocab=pieces)
    words, _ = join_words(tokenizer, tuple(tokenizer(text)["input_ids"]))
    assert [word.text for word in words] == ["図書", "館", "で", "勉強", "し", "ます"]
    assert [position for word in words for position in word.positions] == list(range(1, len(text) + 2))
