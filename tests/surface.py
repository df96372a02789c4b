"""What a release shows its users. `stored/surface_*.json` is this, taken from the released code."""

import hashlib
import inspect
import json

import batchlab
from support import ORDERS, RELEASED_SHAPES, numbered, plain, random_lengths


def signatures(names):
    """Each parameter as its name, its kind and its default."""
    public = {name: getattr(batchlab, name) for name in names}
    return {
        name: [
            [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
            for p in inspect.signature(value).parameters.values()
        ]
        if callable(value)
        else value
        for name, value in public.items()
    }


def objects(tokenizer):
    batches = batchlab.Batches(numbered([2] * 20), pad_id=0, batch_size=4)
    report, exercise = batchlab.audit([], tokenizer), batchlab.exercise("count_padding")
    return {
        "Batches": batches,
        "MaskedLMBatches": batchlab.MaskedLMBatches("a b c", tokenizer, batch_size=1, length=4),
        "settings": batchlab.setup(),
        "report": report,
        "finding": report.findings[0],
        "exercise": exercise,
        "verdict": exercise.check(max),
    }


def digests(tokenizer):
    """Of every array of two epochs, with its type, and of the state after them."""
    lengths = random_lengths(83)
    tags = [[n % 5] * n for n in lengths]
    datasets = {
        "classes": numbered(lengths, weight=[0.1] * 83),
        "tags": numbered(lengths, label=tags),
    }
    sources = {
        f"{name} {order} {shape} {ranks}": batchlab.Batches(
            rows, pad_id=0, order=order, seed=7, **shape, **ranks
        )
        for name, rows in datasets.items()
        for order in ORDERS
        for shape in RELEASED_SHAPES
        for ranks in ({}, {"rank": 0, "world_size": 3})
    }
    for order in ORDERS[:2]:
        options = {"batch_size": 3, "length": 9, "seed": 7, "order": order}
        sources[f"masks {order}"] = batchlab.MaskedLMBatches(
            map(str, range(200)), tokenizer, **options
        )
    found = {}
    for name, source in sources.items():
        batches = [*source, *source]
        types = {name: str(values.dtype) for name, values in batches[0].items()}
        text = json.dumps([plain(batches), types, source.state_dict()], sort_keys=True)
        found[name] = hashlib.sha256(text.encode()).hexdigest()[:12]
    return found
