"""Each field of `TrainingArguments` does what it does in Trainer, or is refused before any work."""

import json
from dataclasses import FrozenInstanceError, fields
from pathlib import Path

import pytest
import transformers

from hf_mcqa import MultipleChoiceArguments, MultipleChoiceTrainer

from tiny import SAMPLE, mixed_questions

BEST = "--eval_strategy steps --eval_steps 1 --save_steps 1 --load_best_model_at_end"
#: These change how a run is watched or fed, and never its answers.
HARMLESS = [
    "--dataloader_num_workers 2 --dataloader_persistent_workers --dataloader_prefetch_factor 3 --eval_strategy epoch",
    "--dataloader_num_workers 1 --dataloader_multiprocessing_context fork --dataloader_pin_memory false",
    "--per_device_eval_batch_size 5 --eval_accumulation_steps 2 --eval_on_start --include_for_metrics loss",
    "--eval_strategy steps --eval_steps 1 --eval_delay 2 --restore_callback_states_from_checkpoint",
    "--logging_strategy steps --logging_steps 1 --logging_first_step --log_on_each_node false --disable_tqdm",
    "--include_num_input_tokens_seen --skip_memory_metrics false --do_train --do_eval",
    "--save_strategy epoch --save_only_model --save_total_limit 0 --ignore_data_skip --torch_empty_cache_steps 1",
    "--activation_checkpointing --use_cache --auto_find_batch_size --tf32 false --use_cpu --report_to none",
    "--run_name a --project b --trackio_space_id c --trackio_bucket_id d --trackio_static_space_id e",
    "--remove_unused_columns --logging_nan_inf_filter --length_column_name n --train_sampling_strategy group_by_length",
    "--ddp_find_unused_parameters --ddp_bucket_cap_mb 9 --ddp_broadcast_buffers --ddp_timeout 9 --local_rank -1",
    "--average_tokens_across_devices false --hub_always_push --hub_model_id a --hub_private_repo --data_seed 42",
]
EFFECTIVE = [
    "--bf16",
    "--seed 1",
    "--per_device_train_batch_size 7 --dataloader_drop_last --per_device_eval_batch_size 7",
    "--gradient_accumulation_steps 2",
    "--max_steps -1 --num_train_epochs 0.5",
    "--learning_rate 0.1 --warmup_steps 0 --weight_decay 0.5 --max_grad_norm 0.1",
    "--adam_beta1 0.1 --adam_beta2 0.1 --adam_epsilon 0.1",
    "--optim adafactor --optim_args a=1",
    '--lr_scheduler_type cosine_with_min_lr --lr_scheduler_kwargs {"min_lr":0.009}',
    "--label_smoothing_factor 0.9",
    f"{BEST} --metric_for_best_model loss --greater_is_better",
]
REFUSED = [
    "--dataloader_in_order false --dataloader_num_workers 2",
    "--dataloader_drop_last --per_device_train_batch_size 99",
    "--dataloader_persistent_workers",
    "--dataloader_num_workers -1",
    "--prediction_loss_only",
    "--eval_do_concat_batches false",
    "--batch_eval_metrics",
    "--eval_use_gather_object",
    "--eval_accumulation_steps 0",
    "--include_for_metrics inputs",
    "--label_names answer",
    f"{BEST} --metric_for_best_model f1",
    "--load_best_model_at_end --save_strategy no",
    "--save_strategy best --metric_for_best_model loss",
    "--save_steps 0",
    "--report_to wandb",
    "--report_to tensorbored",
    "--deepspeed config.json",
    "--fsdp --fsdp_config config.json",
    "--bf16_full_eval",
    "--fp16_full_eval",
    "--fp16 --use_cpu",
    "--use_liger_kernel --liger_kernel_config {}",
    "--neftune_noise_alpha 5",
    "--enable_jit_checkpoint",
    "--ddp_static_graph",
    "--save_on_each_node",
    "--optim galore_adamw --optim_target_modules attention",
    "--adam_beta1 2",
    "--label_smoothing_factor 2",
    "--torch_compile --torch_compile_backend nowhere",
    "--torch_compile_mode fastest",
    "--train_sampling_strategy sorted",
    '--accelerator_config {"dispatch_batches":true}',
    '--accelerator_config {"no_such_key":true}',
    '--activation_checkpointing --activation_checkpointing_kwargs {"use_reentrant":true}',
    "--hub_strategy checkpoint",
    "--debug everything",
    "--resume_from_checkpoint nowhere",
    "--do_predict",
]
#: Tested with the Hub or with several processes, other names for those above, or settings of the whole process.
ELSEWHERE = """output_dir push_to_hub hub_token hub_revision ddp_backend parallelism_config full_determinism log_level
log_level_replica gradient_checkpointing gradient_checkpointing_kwargs"""


@pytest.fixture
def answers(train, questions_file):
    def run(line, folder):
        flags = {"validation_file": questions_file, "learning_rate": 0.01, "max_steps": 3, "output_dir": folder}
        outcome = train(*line.split(), **flags)
        assert outcome.status == 0, outcome.err
        rows = [json.loads(row) for row in Path(folder, "eval_predictions.jsonl").read_text().splitlines()]
        assert [row["id"] for row in rows] == [question.id for question in mixed_questions(24)]
        return [probability for row in rows for probability in row["probabilities"]]

    return run


def test_every_field_of_training_arguments_is_accounted_for():
    named = {word.lstrip("-") for line in [*HARMLESS, *EFFECTIVE, *REFUSED, ELSEWHERE] for word in line.split()}
    assert not {field.name for field in fields(transformers.TrainingArguments) if field.init} - named


@pytest.mark.parametrize("line", HARMLESS)
def test_harmless_flags_change_no_answer(answers, line):
    assert answers(line, "with") == pytest.approx(answers("", "without"), abs=1e-4)


@pytest.mark.parametrize("line", EFFECTIVE)
def test_flags_of_the_update_change_it(answers, line):
    assert answers(line, "with") != pytest.approx(answers("", "without"), abs=1e-4)


@pytest.mark.parametrize("line", REFUSED)
def test_what_cannot_work_is_refused_before_any_step(train, questions_file, batches, line):
    outcome = train(*line.split(), validation_file=questions_file)
    assert (outcome.status, batches) == (2, [])
    assert not Path("run").exists()


@pytest.mark.parametrize("flag", ["--train_file", "--train-file"])
def test_a_second_training_file_does_not_silently_replace_the_first(train, questions_file, flag):
    assert "--train_file is given twice" in train(f"{flag}={questions_file}").err


def test_transformers_spellings_of_flags_are_taken():
    words = [
        "--max-steps=3",
        "--no_vat_symmetric",
        "--include_num_input_tokens_seen",
        "non_padding",
        "--overwrite",
        "t",
    ]
    args = MultipleChoiceArguments.from_words(words)
    assert (args.max_steps, args.vat_symmetric, args.overwrite) == (3, False, True)
    assert args.include_num_input_tokens_seen == "non_padding"
    with pytest.raises(FrozenInstanceError):
        args.options.vat_eps = 1.0


def test_deepspeed_is_refused_from_the_launcher_too(train, monkeypatch):
    monkeypatch.setenv("ACCELERATE_USE_DEEPSPEED", "true")
    assert "DeepSpeed is not supported" in train().err


def test_a_repeated_list_is_refused_and_a_settings_file_may_be_overruled(command, tiny, questions_file):
    assert (
        "given twice"
        in command("predict", "--test_file", "q", "--model_name_or_path", "a", "--model_name_or_path", "b").err
    )
    Path("run.yaml").write_text(f"model_name_or_path: {tiny()}\ntrain_file: missing.jsonl\nmax_steps: 1")
    assert command("train", "run.yaml", "--train_file", questions_file).status == 0


def test_in_python_the_evaluation_flags_work_as_in_trainer(tiny, tmp_path):
    def evaluate(flags, **options):
        args = MultipleChoiceArguments(str(tmp_path), per_device_eval_batch_size=3, **flags)
        return MultipleChoiceTrainer(tiny(), args, eval_dataset=SAMPLE[:8], **options).evaluate()

    def last_batch(prediction, compute_result):
        return {"size": len(prediction.label_ids)}

    assert "eval_accuracy" not in evaluate({"prediction_loss_only": True})
    assert evaluate({"batch_eval_metrics": True}, compute_metrics=last_batch)["eval_size"] == 2
    assert evaluate({"eval_do_concat_batches": False}, compute_metrics=lambda p: last_batch(p, True))["eval_size"] == 3


def test_lasting_workers_do_not_answer_for_an_earlier_data_set(trainer_for):
    trainer = trainer_for(dataloader_num_workers=1, dataloader_persistent_workers=True)
    trainer.evaluate(SAMPLE[:4])
    assert trainer.evaluate(SAMPLE[4:8])["eval_loss"] == pytest.approx(trainer_for().evaluate(SAMPLE[4:8])["eval_loss"])
