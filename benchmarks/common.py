"""What the benchmarks share: real corpora, alternating runs, and one table format."""

import os
import platform
import time
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np

import batchlab
from batchlab.course.settings import Settings, data_setting

TEXTS = {"pairs": ["sentence1", "sentence2"], "intents": ["text"], "sentiment": ["sentence"]}


def use_real_corpora() -> None:
    """No figure may come from a fall-back to the sample, and a folder's path must be absolute."""
    os.environ["BATCHLAB_DATA"] = "hub" if data_setting() == "auto" else data_setting()
    print(f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, {data_setting()}")


@cache
def settings() -> Settings:
    os.environ["TQDM_DISABLE"] = "1"
    return batchlab.setup()


def multiple() -> int:
    return 8 if settings().device == "cuda" else 1


@cache
def mixed_precision() -> Any:
    """The dtype for autocast, or None. Before Ampere, as on a T4, bfloat16 is only emulated."""
    import torch

    if settings().device != "cuda":
        return None
    native = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native else torch.float16


def trainer_precision() -> dict[str, bool]:
    """The same choice, as `TrainingArguments` takes it."""
    import torch

    return {"bf16": mixed_precision() == torch.bfloat16, "fp16": mixed_precision() == torch.float16}


@cache
def tokenizer(checkpoint: str = batchlab.TINY_BERT) -> Any:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(checkpoint)


@cache
def tokenized(name: str, checkpoint: str = batchlab.TINY_BERT) -> Any:
    """The corpus with the model's inputs and `label` alone, held in memory for every side."""
    corpus = batchlab.load_corpus(name)
    return corpus.map(
        tokenizer(checkpoint),
        input_columns=TEXTS[name],
        batched=True,
        keep_in_memory=True,
        fn_kwargs={"truncation": True, "max_length": 128},
        remove_columns=[column for column in corpus["train"].column_names if column != "label"],
    )


def some_rows(name: str, count: int, checkpoint: str = batchlab.TINY_BERT) -> Any:
    rows = tokenized(name, checkpoint)["train"].shuffle(seed=0, keep_in_memory=True)
    return rows.select(range(count)).flatten_indices(keep_in_memory=True)


def classifier(dataset: Any, seed: int = 0, checkpoint: str = batchlab.TINY_BERT) -> Any:
    from transformers import AutoModelForSequenceClassification, set_seed

    set_seed(seed)
    classes = dataset.features["label"].num_classes
    model = AutoModelForSequenceClassification.from_pretrained(checkpoint, num_labels=classes)
    return model.to(settings().device)


def alternate(sides: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, np.ndarray]:
    """Seconds for each side in each round. The sides take turns, in reverse every other round."""
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    for number in range(rounds):
        for name in list(sides)[:: -1 if number % 2 else 1]:
            start = time.perf_counter()
            sides[name]()
            seconds[name].append(time.perf_counter() - start)
    return {name: np.array(times) for name, times in seconds.items()}


def peak_megabytes(work: Callable[[], object]) -> float:
    """The most that torch holds at once during `work`, beyond what it held before."""
    import torch

    if settings().device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    with torch.profiler.profile(profile_memory=True) as profile:
        work()
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    changes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    return float(np.cumsum(changes).max() / 1e6)


def spread(values: np.ndarray) -> str:
    return f"{np.median(values):.2f} ({values.min():.2f} to {values.max():.2f})"


def report(work: str, result: str, target: str = "", met: bool | None = None) -> None:
    verdict = "" if met is None else "met" if met else "MISSED"
    print(f"| {work} | {result} | {target} | {verdict} |", flush=True)


def report_speedup(work: str, peer: np.ndarray, ours: np.ndarray, target: float) -> None:
    ratios = peer / ours
    report(work, f"{spread(ratios)} times", f"{target:g} times", bool(np.median(ratios) >= target))
