import random
from functools import partial

import numpy as np
import pytest
from transformers import AutoTokenizer

from hf_mcqa import DataCollatorForChoices, DataCollatorForCloze, ModelError, Question
from hf_mcqa.batching.batches import Batcher
from hf_mcqa.batching.examples import Cut, Example, Read, Tokens
from hf_mcqa.batching.masking import mask_tokens
from hf_mcqa.batching.packing import fixed_rows
from hf_mcqa.batching.tokens import TextTokenizer

from tiny import TEXTS, mixed_questions


@pytest.fixture
def tokenizer(tiny):
    return AutoTokenizer.from_pretrained(tiny())


@pytest.mark.parametrize("seed", range(30))
def test_the_packer_loses_nothing_and_keeps_the_order(seed):
    rng = random.Random(seed)
    examples = []
    for _ in range(rng.randrange(1, 12)):
        lengths = [rng.randrange(1, rng.choice([5, 40, 300])) for _ in range(rng.randrange(2, 6))]
        sequences = [Tokens(tuple(rng.choices(range(1, 999), k=n)), (1,) * n) for n in lengths]
        reads = [Read(index, n - 1, sequences[index].ids[-1], index, 1.0) for index, n in enumerate(lengths)]
        examples.append(Example(sequences, reads, len(sequences)))
    batch = Batcher(0, packing=seed % 3 > 0, fixed_shapes=seed % 2 > 0, pad_left=seed % 5 == 0)(examples)
    choices = batch["choice_mask"].shape[1]
    expected = [(q * choices + c, s.ids) for q, example in enumerate(examples) for c, s in enumerate(example.sequences)]
    for number, (slot, ids) in enumerate(expected):
        stored = batch["segment_ids"] == number + 1
        assert stored.any(1).sum() == 1
        assert tuple(batch["input_ids"][stored].tolist()) == ids
        assert batch["position_ids"][stored].tolist() == list(range(len(ids)))
        assert batch["sequence_slots"][number] == batch["read_slots"][number] == slot
        assert batch["input_ids"].flatten()[batch["read_cells"][batch["read_sources"][number]]] == ids[-1]
    assert (batch["input_ids"] > 0).sum() == sum(example.size for example in examples)


def test_fixed_shapes_are_few():
    rng = random.Random(0)
    assert len({fixed_rows([int(rng.gauss(23, 5)) % 60 + 5 for _ in range(160)])[:2] for _ in range(300)}) <= 3


def test_a_collator_takes_any_number_of_choices_with_or_without_labels(tokenizer):
    batch = DataCollatorForChoices(tokenizer)(
        [{"question": "a?", "choices": list("vwxy"), "label": 1}, {"question": "b?", "choices": list("vwxyz")}]
    )
    assert batch["choice_mask"].sum(1).tolist() == [4, 5]
    assert batch["labels"].tolist() == [1, -100]


@pytest.mark.parametrize(
    ("limit", "cut", "passage", "stem", "choices", "evidence"),
    [
        (60, Cut.NOTHING, 20, 8, [2, 6], [10, 10]),
        (40, Cut.EVIDENCE, 20, 8, [2, 6], [3, 3]),
        (22, Cut.PASSAGE, 5, 8, [2, 6], [0, 0]),
        (13, Cut.STEM, 0, 4, [2, 6], [0, 0]),
        (8, Cut.CHOICE, 0, 1, [2, 4], [0, 0]),
    ],
)
def test_truncation_takes_evidence_then_the_passage_and_choices_last(
    tokenizer, limit, cut, passage, stem, choices, evidence
):
    question = Question("q " * 8, ["c " * 2, "c " * 6], context="p " * 20, evidence=[["e " * 10]] * 2)
    collator = DataCollatorForChoices(tokenizer, limit)
    (example,) = collator.encode([question])
    assert example.cut == cut
    for sequence, *own in zip(example.sequences, choices, evidence, strict=True):
        assert [tokenizer.convert_ids_to_tokens(list(sequence.ids)).count(word) for word in "pqce"] == [
            passage,
            stem,
            *own,
        ]


@pytest.mark.parametrize("family", ["bert", "roberta", "xlm-roberta", "xlnet", "japanese"])
def test_special_tokens_in_a_question_stay_text(tiny, family):
    tokenizer = AutoTokenizer.from_pretrained(tiny(family))
    text = " ".join(tokenizer.all_special_tokens) + " ＜ｓ＞ ［ＳＥＰ］"
    ids = set(TextTokenizer(tokenizer)([text])[text])
    assert ids & set(tokenizer.all_special_ids) <= {tokenizer.unk_token_id}


def test_japanese_bert_gets_what_its_tokenizer_would_give(tiny):
    tokenizer = AutoTokenizer.from_pretrained(tiny("japanese"))
    assert type(tokenizer).__name__ == "BertJapaneseTokenizer"
    (example,) = DataCollatorForChoices(tokenizer).encode([Question("魚はどこに住む?", ["水の中", "空"])])
    expected = tokenizer("魚はどこに住む?", "水の中", return_token_type_ids=True)
    assert tokenizer.unk_token_id not in expected["input_ids"]
    assert example.sequences[0][:2] == (tuple(expected["input_ids"]), tuple(expected["token_type_ids"]))


def test_a_saved_japanese_tokenizer_gives_stock_classes_their_token_types(trainer_for):
    trainer = trainer_for("japanese")
    trainer.save_model()
    assert AutoTokenizer.from_pretrained(trainer.args.output_dir)("猫", "犬")["token_type_ids"] == [0, 0, 0, 1, 1]


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_a_vocabulary_for_another_language_stops_the_run(tiny, family):
    collator = DataCollatorForChoices(AutoTokenizer.from_pretrained(tiny(family)))
    check = partial(collator.task.check, tokenize=collator.tokenize)
    check(mixed_questions())
    check([Question("Which of these formulas is the right one for it?", ["∀∃⊃•" * 9, "∃∀" * 9])])
    with pytest.raises(ModelError, match="does not know"):
        check([Question("電子機器で使用される最も主要な電子回路基板の事を何と言う" * 2, ["掲示板", "黒板"])])


def test_masking_keeps_its_stated_rates_and_spares_special_tokens(tokenizer):
    tokenize = TextTokenizer(tokenizer)
    question = Question(" ".join(TEXTS[:100]) + " ___ now.", ["a", "b"])
    text = DataCollatorForCloze(tokenizer).encode([question])[0].text
    examples = [mask_tokens(text, tokenize, np.random.default_rng(seed)) for seed in range(400)]
    fates = [(example.sequences[0].ids[read.position], read.token) for example in examples for read in example.reads]
    assert len(fates) / (400 * (len(text.ids) - 3)) == pytest.approx(0.15, abs=0.005)
    assert np.mean([shown == tokenizer.mask_token_id for shown, _ in fates]) == pytest.approx(0.8, abs=0.01)
    assert np.mean([shown == token for shown, token in fates]) == pytest.approx(0.1, abs=0.01)
    assert not {token for _, token in fates} & tokenize.special_ids
    assert {shown for shown, _ in fates} & tokenize.special_ids == {tokenizer.mask_token_id}
