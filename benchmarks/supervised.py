"""Supervised fine-tuning on `problems`: `python -m benchmarks.supervised`.

Every side starts from the same weights, and takes the same batches in the same order with the same
optimiser. Each has a process of its own, so that its peak memory is its own, and they take turns.
Loading the model and building a trainer are not timed.

The timed rounds are in float32, and the losses are compared in one more, in float64. pythia-14m
magnifies rounding so much that in float32 `Trainer` differs from itself by 4% at the third step,
if only its batches are padded wider.
"""

import contextlib
import gc
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import batchlab
from benchmarks import common
from benchmarks.common import report, report_speedup, spread
from benchmarks.growth import peak_bytes

# For a base model, whose tokenizer has no template.
PLAIN_TEMPLATE = (
    "{% for m in messages %}{{ 'Question: ' + m.content + '\nAnswer:' if m.role == 'user' "
    "else ' ' + m.content + eos_token }}{% endfor %}"
)


class Work(NamedTuple):
    checkpoint: str
    steps: int
    batch_size: int
    target: float | None = None


class Result(NamedTuple):
    losses: list[float]
    seconds: float
    peak: int


WORKS = [
    Work("EleutherAI/pythia-14m", 4, 8, 2.7),
    Work("HuggingFaceTB/SmolLM2-135M-Instruct", 2, 4, 1.8),
]
Training = Callable[[], list[float]]


def chat_tokenizer(checkpoint: str) -> Any:
    tokenizer = common.tokenizer(checkpoint)
    tokenizer.chat_template = tokenizer.chat_template or PLAIN_TEMPLATE
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer


def problem_chats() -> list[list[dict[str, str]]]:
    rows = batchlab.load_corpus("problems")["train"].shuffle(seed=0, keep_in_memory=True)[:]
    return [
        [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
        for question, answer in zip(rows["question"], rows["answer"], strict=True)
    ]


def ours(model: Any, rows: Any, work: Work, _folder: str) -> Training:
    from benchmarks.torch_training import loop

    options: dict[str, Any] = {"layout": "flat", "order": "sequential", "model": model}
    tokenizer = chat_tokenizer(work.checkpoint)
    batches = batchlab.Batches(rows, tokenizer=tokenizer, batch_size=work.batch_size, **options)
    losses = []

    def loss_of(model: Any, batch: Any) -> Any:
        losses.append((loss := batchlab.torch_loss(model, batch)).detach())
        return loss

    def train() -> list[float]:
        loop(model, batches, loss_of)
        return [loss.item() for loss in losses]

    return train


def with_trainer(model: Any, rows: Any, work: Work, folder: str) -> Training:
    from transformers import DataCollatorForSeq2Seq, Trainer, TrainingArguments

    collator = DataCollatorForSeq2Seq(
        chat_tokenizer(work.checkpoint), pad_to_multiple_of=common.multiple()
    )
    arguments = TrainingArguments(folder, **_settings(work))
    return partial(_train, Trainer(model, arguments, data_collator=collator, train_dataset=rows))


def with_trl(model: Any, rows: Any, work: Work, folder: str) -> Training:
    """Its defaults pad, and recompute activations, which is slower still on a CPU."""
    from trl import SFTConfig, SFTTrainer

    lean: dict[str, Any] = {
        "padding_free": True,
        "gradient_checkpointing": False,
        "max_length": None,
    }
    arguments, tokenizer = (
        SFTConfig(folder, **_settings(work) | lean),
        chat_tokenizer(work.checkpoint),
    )
    trainer = SFTTrainer(model, arguments, train_dataset=rows, processing_class=tokenizer)
    return partial(_train, trainer)


SIDES = {"ours": ours, "`Trainer`": with_trainer, "`SFTTrainer`": with_trl}


def _settings(work: Work) -> dict[str, Any]:
    from benchmarks.torch_training import DEVICE

    return {
        "num_train_epochs": 1,
        "per_device_train_batch_size": work.batch_size,
        "train_sampling_strategy": "sequential",
        "learning_rate": 1e-4,
        "lr_scheduler_type": "constant",
        "weight_decay": 0.01,
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
        "use_cpu": DEVICE == "cpu",
        **common.trainer_precision(),
    }


def _train(trainer: Any) -> list[float]:
    from transformers import PrinterCallback

    trainer.remove_callback(PrinterCallback)
    trainer.train()
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


def train_once(side: str, work: Work, columns: dict[str, Any], dtype: str = "float32") -> Result:
    device = common.settings().device
    from datasets import Dataset
    from transformers import AutoModelForCausalLM

    gc.collect()  # a trainer's cycles would keep the last round's model alive
    model = AutoModelForCausalLM.from_pretrained(work.checkpoint, dtype=dtype).to(device)
    with tempfile.TemporaryDirectory() as folder:
        train = SIDES[side](model, Dataset.from_dict(columns), work, folder)
        start = time.perf_counter()
        losses = train()
        return Result(losses, time.perf_counter() - start, peak_bytes())


def compare(work: Work, rounds: int = 5) -> None:
    chats = problem_chats()[: work.steps * work.batch_size]
    columns = dict(batchlab.encode_chats(chats, chat_tokenizer(work.checkpoint), max_length=1024))
    results: dict[str, list[Result]] = {side: [] for side in SIDES}
    with contextlib.ExitStack() as stack:
        fresh = multiprocessing.get_context("spawn")
        workers = {side: stack.enter_context(ProcessPoolExecutor(1, fresh)) for side in SIDES}
        for number in range(rounds):
            for side in list(SIDES)[:: -1 if number % 2 else 1]:
                results[side].append(workers[side].submit(train_once, side, work, columns).result())
        exact = {
            side: worker.submit(train_once, side, work, columns, "float64").result().losses
            for side, worker in workers.items()
        }

    name = f"{work.checkpoint.split('/')[1]}, {work.steps} steps of {work.batch_size}"
    tokens = sum(map(len, columns["input_ids"]))
    seconds = {side: np.array([run.seconds for run in runs]) for side, runs in results.items()}
    stock = np.array(exact["`Trainer`"])
    for side, runs in results.items():
        gap = np.abs(exact[side] / stock - 1).max()
        assert gap < 1e-4, f"{side} has the losses {exact[side]}, and Trainer {stock}"
        losses = ", ".join(f"{loss:.4f}" for loss in exact[side])
        speed = f"{tokens / np.median(seconds[side]):,.0f} tokens a second"
        report(f"{name}: {side}", f"losses {losses}; {speed}; peak {runs[0].peak / 1e9:.1f} GB")
    against = f"{name}, against `Trainer` with `DataCollatorForSeq2Seq`"
    if work.target:
        report_speedup(against, seconds["`Trainer`"], seconds["ours"], work.target)
    else:
        report(against, f"{spread(seconds['`Trainer`'] / seconds['ours'])} times")


def run() -> None:
    for work in WORKS:
        compare(work)


if __name__ == "__main__":
    common.use_real_corpora()
    run()
