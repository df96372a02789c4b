"""How the time of `encode_chats` grows with its input: `python -m benchmarks.chats`."""

import time
from itertools import chain, cycle, islice
from typing import Any

import batchlab
from benchmarks.common import report, tokenizer, use_real_corpora
from benchmarks.supervised import problem_chats

CHECKPOINT = "HuggingFaceTB/SmolLM2-135M-Instruct"
IN_STEP = 15  # for ten times the input; quadratic would be 100


def cpu_seconds(chats: list[Any]) -> float:
    start = time.process_time()
    columns = batchlab.encode_chats(chats, tokenizer(CHECKPOINT), max_length=10**7)
    assert len(columns["input_ids"]) == len(chats)
    return time.process_time() - start


def report_growth(work: str, small: list[Any], large: list[Any]) -> None:
    before, after = cpu_seconds(small), cpu_seconds(large)
    result = f"{after / before:.1f} times the CPU time ({after:.1f} s)"
    report(work, result, f"{IN_STEP} times", after / before <= IN_STEP)


def run(conversations: int = 100_000, turns: int = 2_000) -> None:
    chats = problem_chats()
    cpu_seconds(chats[:100])  # compiles the template
    many = list(islice(cycle(chats), conversations))
    work = f"`encode_chats` on {conversations:,} conversations, against a tenth of them"
    report_growth(work, many[: conversations // 10], many)
    long = list(islice(cycle(chain.from_iterable(chats)), turns))
    work = f"The same on conversations of {turns:,} turns, against a tenth as long"
    report_growth(work, [long[: turns // 10]] * 10, [long] * 10)


if __name__ == "__main__":
    use_real_corpora()
    run()
