"""Tiny models with real tokenizer classes, built from the packaged sample, so that tests download nothing."""

import json
import random
import string
from pathlib import Path

import torch
import transformers

from hf_mcqa import Question, load_questions
from hf_mcqa.data.loading import SAMPLE_TRAIN

PACKED = ["bert", "roberta", "xlm-roberta", "albert", "distilbert", "electra", "modernbert", "deberta-v2"]
PADDED = ["xlnet", "mpnet", "longformer"]
JAPANESE_WORDS = (
    "猫 犬 魚 鳥 は が を に の で どこ 何 水 空 中 泳ぐ 飛ぶ 食べる 住む 好き です か 。 ? 私 東京 ##都 行く".split()
)
SAMPLE = list(load_questions(SAMPLE_TRAIN))
TEXTS = [text for question in SAMPLE for text in (question.stem, *question.choices)] + [string.printable]

_SIZE = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 48}
_TOKENIZERS = {
    **dict.fromkeys(("roberta", "longformer"), "RobertaTokenizer"),
    **{"xlm-roberta": "XLMRobertaTokenizer", "xlnet": "XLNetTokenizer", "mpnet": "MPNetTokenizer"},
}
_CONFIGS = {
    "albert": _SIZE | {"embedding_size": 16},
    "electra": _SIZE | {"embedding_size": 16},
    "distilbert": {"dim": 32, "n_layers": 3, "n_heads": 2, "hidden_dim": 48},
    # A window and buckets shorter than the test sequences.
    "modernbert": _SIZE | {"local_attention": 8, "classifier_pooling": "mean", "global_attn_every_n_layers": 2},
    "deberta-v2": _SIZE
    | {"relative_attention": True, "position_buckets": 8, "pos_att_type": ["p2c", "c2p"], "pooler_hidden_size": 32}
    | {"position_biased_input": False, "max_relative_positions": 32},
    "xlnet": {"d_model": 32, "n_layer": 3, "n_head": 2, "d_inner": 48, "d_head": 16},
    "longformer": _SIZE | {"attention_window": 16},
}


def make_tokenizer(family: str, folder: Path):
    if family == "japanese":
        (folder / "vocab.txt").write_text(
            "\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *JAPANESE_WORDS]), "utf-8"
        )
        options = {"word_tokenizer_type": "mecab", "mecab_kwargs": {"mecab_dic": "unidic_lite"}}
        return transformers.BertJapaneseTokenizer(str(folder / "vocab.txt"), **options)
    return getattr(transformers, _TOKENIZERS.get(family, "BertTokenizer"))().train_new_from_iterator(
        TEXTS, 700, show_progress=False
    )


def make_model(family: str, folder: Path, dropout: float) -> str:
    """A saved masked LM; for XLNet, which has none, the bare encoder."""
    tokenizer = make_tokenizer(family, folder)
    ids = {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id, "sep_token_id": tokenizer.sep_token_id}
    config = transformers.AutoConfig.for_model(
        "bert" if family == "japanese" else family, **_CONFIGS.get(family, _SIZE), **ids
    )
    config.initializer_range = 0.2  # scores that differ enough to compare
    if family in ("roberta", "xlm-roberta", "longformer", "mpnet"):
        config.max_position_embeddings = 514
    for name, value in config.to_dict().items():
        if "dropout" in name and isinstance(value, int | float):
            setattr(config, name, float(dropout))
    torch.manual_seed(0)
    (transformers.AutoModel if family == "xlnet" else transformers.AutoModelForMaskedLM).from_config(
        config
    ).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def mixed_questions(count: int = 8) -> list[Question]:
    """Two to five choices, some with a passage."""
    rng, questions = random.Random(0), []
    for index, sample in enumerate(SAMPLE[:count]):
        choices = [*sample.choices, "none of these"][: 2 + index % 4]
        context = " ".join(other.stem for other in rng.sample(SAMPLE, index % 3))
        questions.append(Question(sample.stem, choices, rng.randrange(len(choices)), context, id=f"q{index}"))
    return questions


def cloze_questions(count: int = 8) -> list[Question]:
    return [Question(f"{q.stem} It is ___ today.", q.choices, q.label, id=q.id) for q in mixed_questions(count)]


def class_questions(count: int = 8) -> list[Question]:
    return [Question(q.stem, ["x", "y"], q.label % 2, q.context, id=q.id) for q in mixed_questions(count)]


def write_questions(path: Path, questions) -> str:
    rows = [q.to_dict() | {"label": None if q.label is None else "ABCDEFGH"[q.label]} for q in questions]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)
