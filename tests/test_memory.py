"""Memory follows the work. How much a long run takes is a benchmark: python -m benchmarks memory."""

import ctypes
import gc
import platform

import pytest
import torch
import transformers

from hf_mcqa import McqaError, Predictor, Question
from hf_mcqa.explain import run_explain

from tiny import SAMPLE, cloze_questions

PASSAGE = " ".join(question.stem for question in SAMPLE[:8])
LONG_CHOICES = [" ".join(question.choices) for question in SAMPLE[:4]]


def bytes_in_tensors():
    gc.collect()
    storages = [
        item.untyped_storage()
        for item in gc.get_objects()
        if type(item) is torch.Tensor and not item.is_mkldnn and not item.is_sparse
    ]
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="mallopt is glibc's")
def test_large_blocks_go_back_to_the_system_during_training(trainer_for):
    class Statistics(ctypes.Structure):
        _fields_ = [(name, ctypes.c_size_t) for name in "arena ordblks smblks hblks hblkhd a b c d e".split()]

    mallinfo, mapped = ctypes.CDLL(None).mallinfo2, []
    mallinfo.restype = Statistics

    class Probe(transformers.TrainerCallback):
        def on_step_end(self, *_, **__):
            before, block = mallinfo().hblkhd, torch.empty(2**31, dtype=torch.uint8)
            mapped.append(mallinfo().hblkhd - before >= len(block))

    trainer = trainer_for(max_steps=1)
    trainer.add_callback(Probe)
    trainer.train()
    assert mapped == [True]


def test_training_keeps_no_dropout_masks(trainer_for):
    before = bytes_in_tensors()
    trainer_for(dropout=0.123, max_steps=1).train()
    assert bytes_in_tensors() - before < 1e6


@pytest.mark.parametrize("task", ["cloze", "native", "choice_mean", "padded"])
def test_batch_tokens_split_a_long_question(tiny, trainer_for, task):
    name, question = tiny(), Question("It is ___ today.", LONG_CHOICES, context=PASSAGE)
    if task != "cloze":
        trainer = trainer_for(max_steps=1, pooling="choice_mean" if task == "choice_mean" else "native")
        trainer.train()
        trainer.save_model()
        name = trainer.args.output_dir
    flags = {"dtype": "float32", "packing": task != "padded"}
    (whole,) = Predictor.from_pretrained(name, batch_tokens=10**6, **flags).predict(question)
    predictor, sizes = Predictor.from_pretrained(name, batch_tokens=300, **flags), []
    predictor.model.register_forward_pre_hook(
        lambda m, _, batch: sizes.append((batch["segment_ids"] > 0).sum()), with_kwargs=True
    )
    assert predictor.predict([*cloze_questions(2), question])[-1].scores == pytest.approx(whole.scores, abs=1e-3)
    assert max(sizes) <= 300


def test_a_passage_is_not_tokenized_again_for_each_choice(tiny, monkeypatch):
    predictor, texts = Predictor.from_pretrained(tiny()), []
    encode = transformers.BertTokenizer.__call__

    def watched(tokenizer, batch, **options):
        texts.extend(batch)
        return encode(tokenizer, batch, **options)

    monkeypatch.setattr(transformers.BertTokenizer, "__call__", watched)
    predictor.predict(Question("It is ___ today.", list("abcdefgh"), context=f"Once upon a time. {PASSAGE}"))
    assert sum("Once upon" in text for text in texts) == 1


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes."),
        RuntimeError("DefaultCPUAllocator: not enough memory: you tried to allocate 9 bytes."),
        RuntimeError("MPS backend out of memory (MPS allocated: 9 GB)"),
        RuntimeError("Invalid buffer size: 99 GB"),
        MemoryError(),
    ],
)
def test_running_out_of_memory_anywhere_names_the_flags_to_change(tiny, trainer_for, monkeypatch, error):
    def greedy(*_, **__):
        raise error

    trainer, predictor = trainer_for(), Predictor.from_pretrained(tiny())
    monkeypatch.setattr(torch.nn.Embedding, "forward", greedy)
    questions = cloze_questions()
    for work in (
        trainer.train,
        lambda: trainer.predict(questions),
        lambda: predictor.predict(questions),
        lambda: run_explain(tiny(), questions),
    ):
        with pytest.raises(McqaError, match=r"Out of memory\..*--max_seq_length"):
            work()


def test_only_cuda_gets_copies_that_do_not_wait(tiny, monkeypatch):
    predictor, move, waits = Predictor.from_pretrained(tiny()), torch.Tensor.to, []

    def watched(tensor, *arguments, non_blocking=False, **options):
        waits.append(not non_blocking)
        return move(tensor, *arguments, **options)

    monkeypatch.setattr(torch.Tensor, "to", watched)
    predictor.predict(cloze_questions())
    assert set(waits) == {True} or torch.cuda.is_available()
