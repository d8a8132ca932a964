import pytest
import torch
import transformers

from hf_mcqa import DataCollatorForCloze, ModelError, Predictor, Question
from hf_mcqa.batching.tokens import TextTokenizer
from hf_mcqa.data.blanks import fillings, has_blank, split_at_blanks
from hf_mcqa.tasks.blocks import fill_blocks

from equalities import first_batch
from tiny import PACKED, TEXTS

CHOICES = ["water", "the garden", "unbelievably tall trees"]


def naive_score(model, tokenizer, before, choice, after, rule):
    """One unbatched pass of the stock model for every number."""
    left, middle, right = (
        tokenizer(text, add_special_tokens=False)["input_ids"] for text in (before, f" {choice}", after)
    )
    start, end, mask = [tokenizer.cls_token_id], [tokenizer.sep_token_id], [tokenizer.mask_token_id]

    def log_p(head, token, tail):
        return (
            model(input_ids=torch.tensor([start + head + mask + tail + end]))
            .logits[0, len(head) + 1]
            .log_softmax(-1)[token]
            .item()
        )

    size = len(middle)
    if rule == "reference":
        return model(input_ids=torch.tensor([left + mask + right])).logits[0, len(left), middle].mean().item()
    if rule == "one_pass":
        return sum(log_p(left + mask * n, t, mask * (size - n - 1) + right) for n, t in enumerate(middle)) / size
    if rule == "neighbours":
        whole, places = left + middle + right, (len(left) - 2, len(left) - 1, len(left) + size, len(left) + size + 1)
        return sum(log_p(whole[:at], whole[at], whole[at + 1 :]) for at in places)
    return sum(log_p(left + middle[:n], t, mask * (size - n - 1) + right) for n, t in enumerate(middle))


def test_in_context_reconsiders_only_close_candidates(tiny):
    model = transformers.AutoModelForMaskedLM.from_pretrained(tiny())
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny())
    choices = ["water", "the", "you", "unbelievably tall trees"]
    first, second = (
        torch.tensor([naive_score(model, tokenizer, "Fish live in", choice, " all day.", rule) for choice in choices])
        for rule in ("left_to_right", "neighbours")
    )
    close = first > first.max() - 4
    assert close.tolist() == [True, True, True, False]
    expected = first.softmax(0)
    expected[close] = expected[close].sum() * (first + second)[close].softmax(0)
    (answer,) = Predictor.from_pretrained(tiny(), dtype="float32").predict(
        Question("Fish live in ___ all day.", choices)
    )
    assert answer.probabilities == pytest.approx(expected.tolist(), abs=1e-4)


@pytest.mark.parametrize("rule", ["left_to_right", "one_pass", "reference"])
@pytest.mark.parametrize("family", [*PACKED, "mpnet"])
def test_scores_equal_a_naive_computation(tiny, family, rule):
    model = transformers.AutoModelForMaskedLM.from_pretrained(tiny(family))
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny(family))
    texts = [("Fish live in", " all day."), ("What do you see in", " when you look at the sun in the morning?")]
    predictor = Predictor.from_pretrained(tiny(family), scoring=rule, dtype="float32")
    answers = predictor.predict([Question(f"{before} ___{after}", CHOICES) for before, after in texts])
    for (before, after), answer in zip(texts, answers, strict=True):
        assert answer.scores == pytest.approx(
            [naive_score(model, tokenizer, before, c, after, rule) for c in CHOICES], abs=1e-3
        )


def encode(folder, *questions, limit=512):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    collator = DataCollatorForCloze(tokenizer, limit, "left_to_right")
    return tokenizer, collator, collator.encode(questions)


@pytest.mark.parametrize(
    "blank",
    [
        " _ ",
        " ___ ",
        "_____",
        " ＿＿ ",
        " ------- ",
        " ( ) ",
        "（\u3000）",
        " [MASK] ",
        " <mask> ",
        "___ ",
        " (____) ",
        " ( 1 ) ",
        " （ ２ ）",
        " ( A ) ",
        " [ 12 ] ",
        " __1__ ",
        " (1)___ ",
        " ___(1) ",
        " __(1)__ ",
    ],
)
def test_every_kind_of_blank_gives_the_same_sequences(tiny, blank):
    _, _, (found, plain) = encode(
        tiny("roberta"),
        *(Question(f"My_var fish live{b}the water -- always.", ["in", "on top of"]) for b in (blank, " ___ ")),
    )
    assert found == plain


@pytest.mark.parametrize(
    ("stem", "filled"),
    [("___ fish swim.", "The fish swim."), ("Fish like _ .", "Fish like the."), ("Well,___'s it", "Well, the's it")],
)
def test_a_candidate_gets_the_tokens_it_has_in_the_sentence(tiny, stem, filled):
    tokenizer, _, (example,) = encode(tiny("roberta"), Question(stem, ["the", "a"]))
    ids, _, blank = example.text[:3]
    tokens = [read.token for read in example.reads if read.choice == 0]
    assert [*ids[:blank], *tokens, *ids[blank + 1 :]] == tokenizer(filled)["input_ids"]


def test_japanese_needs_no_offsets(tiny):
    tokenizer, _, (example,) = encode(tiny("japanese"), Question("魚は（　）を泳ぐ。", ["水の中", "空"]))
    assert " ".join(tokenizer.convert_ids_to_tokens(list(example.text.ids))) == "[CLS] 魚 は [MASK] を 泳ぐ 。 [SEP]"
    assert tokenizer.convert_ids_to_tokens([read.token for read in example.reads]) == ["水", "の", "中", "空"]


def test_blanks_of_one_passage_share_a_pass(tiny):
    questions = [Question("Fish _ in _ , do _ ?", ["you", "what"], blank=blank) for blank in range(3)]
    _, collator, examples = encode(tiny(), *questions)
    assert len({example.text.anchor for example in examples}) == 3
    assert collator.batcher(examples, share=True)["segment_ids"].max() == 1
    predictor = Predictor.from_pretrained(tiny(), dtype="float32")
    for question, answer in zip(questions, predictor.predict(questions), strict=True):
        assert answer.scores == pytest.approx(predictor.predict(question)[0].scores, abs=1e-4)


def test_a_long_passage_keeps_what_is_near_its_blank(tiny):
    tokenizer, _, (example,) = encode(tiny(), Question("a " * 50 + "b c ___ d e" + " f" * 50, ["x", "y"]), limit=9)
    assert "".join(tokenizer.convert_ids_to_tokens(list(example.text.ids))) == "[CLS]abc[MASK]def[SEP]"
    assert example.cut


@pytest.mark.parametrize(
    "stem",
    ["( 1 ) Where is it?", "（　1　）日本の首都は？", "What is f( 2 )?", "See (1) and [2].", "Is x_1 so?", "H_{2}O?"],
)
def test_a_number_is_not_always_a_blank(stem):
    assert not has_blank(Question(stem, ["a", "b"]))


def test_a_questions_own_number_stays_text_beside_its_blank():
    assert split_at_blanks("( 1 ) we ___ it") == ["( 1 ) we ", " it"]
    assert split_at_blanks("( 1 ) is it") == ["", " is it"]


@pytest.mark.parametrize("separator", [" .. ", "...", " … ", " / ", "/", "; ", ", ", " - ", "・", " "])
def test_several_blanks_are_filled_in_turn(tiny, separator):
    predictor = Predictor.from_pretrained(tiny("roberta"), dtype="float32", scoring="left_to_right")
    firsts, seconds = ["live", "unbelievably"], ["water", "gardens"]
    choices = [separator.join(words) for words in zip(firsts, seconds, strict=True)]
    (whole,) = predictor.predict(Question("Fish ___ in the ___.", choices))
    (first,) = predictor.predict(Question("Fish ___ in the ___.", firsts, blank=0))
    later = predictor.predict([Question(f"Fish {word} in the ___.", seconds) for word in firsts])
    assert whole.scores == pytest.approx([first.scores[n] + later[n].scores[n] for n in range(2)], abs=1e-3)


@pytest.mark.parametrize(
    ("stem", "sentences", "words"),
    [
        ("Fish ___ in water.", ["Fish live in water.", "Fish do not swim in water"], ["live", "do not swim"]),
        ("Pick one: We eat ___.", ["We eat fish.", "We eat trees."], ["fish", "trees"]),
    ],
)
def test_of_whole_sentences_only_the_words_that_differ_are_filled_in(tiny, stem, sentences, words):
    _, _, (found, plain) = encode(tiny("roberta"), Question(stem, sentences), Question(stem, words))
    assert found == plain


def test_choices_that_only_begin_or_end_like_the_sentence_stay_whole():
    assert fillings(Question("A ___.", ["Ant", "Apple"])) == [["Ant"], ["Apple"]]
    assert fillings(Question("___ is.", ["This", "His"])) == [["This"], ["His"]]


@pytest.mark.parametrize("stem", ["魚は（　）を泳ぐ。", "魚はどこ?"])
def test_a_word_that_the_vocabulary_lacks_does_not_get_the_unknown_tokens_score(tiny, stem, caplog):
    model = transformers.AutoModelForMaskedLM.from_pretrained(tiny("japanese"))
    tokenizer, question = transformers.AutoTokenizer.from_pretrained(tiny("japanese")), Question(stem, ["水", "鰆"])
    (usual,) = Predictor(model, tokenizer, dtype="float32", scoring="left_to_right").predict(question)
    model.get_output_embeddings().bias.data[tokenizer.unk_token_id] += 1
    (raised,) = Predictor(model, tokenizer, dtype="float32", scoring="left_to_right").predict(question)
    # In a tree, the choice that stands in the open is read at its own token.
    own_token = 0.0 if has_blank(question) else 0.2
    assert raised.scores[1] - raised.scores[0] == pytest.approx(usual.scores[1] - usual.scores[0] + own_token, abs=1e-3)
    assert usual.to_dict()["unspelled"] == [1]
    assert "cannot spell, such as '鰆' in question 0" in caplog.text


def test_a_model_with_no_trained_mlm_head_is_refused_by_name(tiny, tmp_path, command, questions_file):
    folder = tmp_path / "encoder-only"
    transformers.AutoModel.from_pretrained(tiny()).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(tiny()).save_pretrained(folder)
    (tmp_path / "text.txt").write_text("\n".join(TEXTS))
    with pytest.raises(ModelError, match=r"encoder-only has no trained head.*at random"):
        Predictor.from_pretrained(folder)
    for words in (
        ["predict", "--test_file", questions_file, "--layout", "cloze"],
        ["train", "--train_file", questions_file, "--mlm_alpha", "0.1"],
        ["pretrain", "--train_file", "text.txt"],
    ):
        outcome = command(*words, "--model_name_or_path", folder)
        assert outcome.status == 2
        assert "encoder-only has no trained masked-LM head" in outcome.err


def test_a_fine_tuned_cloze_model_is_a_stock_masked_lm(trainer_for):
    questions = [Question("Fish live in ___ all day.", CHOICES, label=2)] * 4
    trainer = trainer_for("roberta", questions, max_steps=15, learning_rate=1e-2, vat_eps=0.5, scoring="one_pass")
    trainer.train()
    trainer.save_model()
    folder = trainer.args.output_dir
    stock, tokenizer = (
        transformers.AutoModelForMaskedLM.from_pretrained(folder),
        transformers.AutoTokenizer.from_pretrained(folder),
    )
    (answer,) = Predictor.from_pretrained(folder, dtype="float32").predict(questions[0])
    assert answer.prediction == 2
    assert answer.scores == pytest.approx(
        [naive_score(stock, tokenizer, "Fish live in", c, " all day.", "one_pass") for c in CHOICES], abs=1e-3
    )


def test_the_mlm_term_equals_the_stock_loss(trainer_for, tiny):
    trainer = trainer_for(mlm_alpha=1.0, packing=False, layout="pair")
    masked = first_batch(trainer)["mlm"]
    labels = torch.full_like(masked["input_ids"], -100)
    labels.view(-1)[masked["read_cells"][masked["read_sources"]]] = masked["read_tokens"]
    inputs = {name: masked[name] for name in ("input_ids", "token_type_ids", "attention_mask")}
    expected = transformers.AutoModelForMaskedLM.from_pretrained(tiny())(**inputs, labels=labels).loss
    loss = trainer.compute_loss(trainer.model.train(), {"mlm": masked, "counts": first_batch(trainer)["counts"]})
    torch.testing.assert_close(loss, expected)


def test_masks_are_new_in_each_epoch(trainer_for):
    trainer = trainer_for(mlm_alpha=1.0, train_sampling_strategy="sequential")
    first = first_batch(trainer)["mlm"]["read_tokens"].tolist()
    assert first_batch(trainer)["mlm"]["read_tokens"].tolist() == first
    trainer.state.epoch = 1.0
    assert first_batch(trainer)["mlm"]["read_tokens"].tolist() != first


def test_pretraining_fills_blocks_with_whole_sentences(tiny):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny())
    blocks = fill_blocks(["A b c. D e. F g h i.", "", "J k.", "L " * 9], TextTokenizer(tokenizer), max_length=10)
    texts = ["".join(tokenizer.convert_ids_to_tokens(list(block))) for block in blocks]
    assert texts == ["abc.de.", "fghi.[SEP]", "jk.", "l" * 8, "l"]


def test_pretraining_lowers_the_held_out_loss_and_gives_a_starting_model(tiny, command, tmp_path, questions_file):
    (tmp_path / "text.txt").write_text("\n".join(TEXTS))
    flags = ["--max_seq_length", 32, "--learning_rate", "3e-3", "--max_steps", 20, "--output_dir", "adapted"]
    outcome = command("pretrain", "--model_name_or_path", tiny(), "--train_file", "text.txt", *flags)
    summary = dict(line.split()[:2] for line in outcome.out.splitlines())
    assert float(summary["eval_loss"]) < float(summary["eval_loss_before"]) - 0.3
    trained = command("train", "--model_name_or_path", "adapted", "--train_file", questions_file, "--max_steps", 1)
    assert trained.status == 0
    assert "cloze layout" in trained.err
