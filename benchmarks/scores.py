"""What each way of batching scores: `python -m benchmarks.scores [--seeds N] [WAY ...]`."""

import argparse
from typing import Any

import numpy as np

import batchlab
from benchmarks.common import classifier, settings, tokenized, use_real_corpora

RATES = {"intents": 1e-3, "sentiment": 3e-4}


def compare(name: str, chosen: list[str], seeds: int) -> None:
    corpus = tokenized(name)
    train = settings().subset(corpus["train"], 10_003)
    held_out = batchlab.Batches(corpus["validation"], pad_id=0, max_tokens=4096, order="bucketed")
    # As many tokens as 32 average rows, so that every way takes about as many steps.
    budget = round(32 * np.mean([len(ids) for ids in train["input_ids"]]) / 128) * 128
    ways: dict[str, dict[str, Any]] = {
        "shuffled": {"batch_size": 32},
        "shuffled, flat": {"batch_size": 32, "layout": "flat"},
        "bucketed": {"batch_size": 32, "order": "bucketed"},
        "token budget": {"max_tokens": budget, "order": "bucketed"},
        "packed": {"max_tokens": budget, "layout": "packed", "row_length": 128},
        "bucketed, two epochs": {"batch_size": 32, "order": "bucketed"},
    }
    for way in chosen or ways:
        options, epochs, scores = ways[way], 2 if "two epochs" in way else 1, []
        for seed in range(seeds):
            model = classifier(train, seed)
            batches = batchlab.Batches(train, pad_id=0, seed=seed, **options)
            batchlab.train_torch(model, batches, learning_rate=RATES[name], epochs=epochs)
            scores.append(np.mean(np.equal(*batchlab.predict_torch(model, held_out))))
        result = f"{np.mean(scores):.3f} ({min(scores):.3f} to {max(scores):.3f})"
        error = f"{np.std(scores, ddof=1) / seeds**0.5:.3f}"
        print(f"| `{name}` | {way} | {epochs * len(batches)} | {result} | {error} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ways", nargs="*", help="such as bucketed; all of them if none is given")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    use_real_corpora()
    settings()
    for corpus_name in RATES:
        compare(corpus_name, arguments.ways, arguments.seeds)
