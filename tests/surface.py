"""What a release shows its users. The surfaces in `stored/` are this, from the released code."""

import hashlib
import inspect
import json
import re

from datasets import Dataset
from torch.utils.data import DataLoader

import batchlab
from batchlab.auditing import FAULTS
from batchlab.course.corpora import CORPORA
from batchlab.course.exercises.clinic import CASES
from batchlab.course.settings import VARIABLES
from batchlab.tasks import TASKS
from support import ORDERS, RELEASED_SHAPES, numbered, plain, python, random_lengths

NAME_LISTS = {
    "settings": VARIABLES,
    "corpora": CORPORA,
    "codes": FAULTS,
    "tasks": TASKS,
    "cases": CASES,
}
INTERNAL = {"add", "build", "cursor", "distinct_ids"}  # between our modules, and in no document
CHAT = [{"role": "user", "content": "red boat"}, {"role": "assistant", "content": "old tree"}]


def parameters(function):
    """Each parameter as its name, its kind and its default."""
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def signatures(names):
    public = {name: getattr(batchlab, name) for name in names}
    return {name: parameters(value) if callable(value) else value for name, value in public.items()}


def members(value):
    """Of a loader, only what batchlab adds: the rest is PyTorch's to change."""
    own = [base for base in type(value).__mro__ if base.__module__.startswith("batchlab")]
    holders = own if isinstance(value, DataLoader) else [value, *own]
    names = {name for holder in holders for name in vars(holder) if not name.startswith("_")}
    return sorted(names - INTERNAL)


def exercise_parameters(name):
    exec(batchlab.exercise(name).solution_source, names := {})
    return list(inspect.signature(names[name]).parameters)


def options(command, **where):
    """The options of a command, their choices and its positional arguments."""
    result = python(*command.split(), "--help", **where)
    assert result.returncode == 0, result.stderr
    entries = re.findall(r"^  (\S.*?)(?:  |$)", result.stdout, re.MULTILINE)
    return re.findall(r"(?<![\w-])-*[a-z][\w-]*", " ".join(entries))


def objects(tokenizer, saved, folder):
    """One of each kind that a public name returns. `saved` is a classifier with a chat template."""
    (table := folder / "table.csv").write_text("text,label\nred boat,a\nold tree,b\n")
    batches = batchlab.Batches(numbered([2] * 20), pad_id=0, batch_size=4)
    report, exercise = batchlab.audit([], tokenizer), batchlab.exercise("count_padding")
    words = Dataset.from_dict({"input_ids": [[2, 6, 3]]})
    return {
        "Batches": batches,
        "MaskedLMBatches": batchlab.MaskedLMBatches("a b c", tokenizer, batch_size=1, length=4),
        "settings": batchlab.setup(),
        "report": report,
        "finding": report.findings[0],
        "exercise": exercise,
        "verdict": exercise.check(max),
        "Clinic": batchlab.Clinic(numbered([2]), tokenizer),
        "loader": batchlab.to_dataloader(batches),
        "stateful loader": batchlab.to_dataloader(batches, stateful=True),
        "encoded chats": batchlab.encode_chats([CHAT], saved.tokenizer, max_length=32),
        "examples": batchlab.read_file(table),
        "saved model": saved,
        "predictions": batchlab.predict(
            saved.model, batchlab.Batches(words, pad_id=0, batch_size=1)
        ),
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
