"""Stores a release's surface and files in `stored/COMMIT`, as that release's own code makes them.

mkdir /tmp/release && git archive COMMIT | tar -x -C /tmp/release
PYTHONPATH=/tmp/release/helpers:. python tests/snapshot.py COMMIT
"""

import hashlib
import inspect
import json
import sys
import tempfile
from itertools import islice, product
from pathlib import Path

import nbformat
import numpy as np
import torch
import transformers
from datasets import Dataset

import batchlab
import surface
from batchlab.course.exercises import NAMES
from support import ORDERS, SHAPES, numbered, plain, random_lengths
from tools.execution import ROOT, execute

STORED = Path(__file__).parent / "stored"
SNAPSHOTS = sorted(path.parent for path in STORED.glob("*/surface.json"))
COMMANDS = [
    *(f"-m batchlab {name}" for name in ("copy", "lab", "doctor", "prefetch")),
    *(f"course.py {name}" for name in ("lab", "test", "setup")),
]
WORDS = ["user", "assistant", "red", "boat", "old", "tree", "we", "saw", "##s"]
TEXTS = ["red boat", "we saw old trees", "we saw a red boat we saw old boats we saw trees"]
TEMPLATE = (
    "{% for turn in messages %}{{ turn.role }} {{ turn.content }} [SEP] {% endfor %}"
    "{% if add_generation_prompt %}assistant {% endif %}"
)
NAMES_OF_CLASSES = ["no", "sí", "多分"]
MODELS = {
    "classify": {"task": "classify", "label_names": NAMES_OF_CLASSES, "pairs": True},
    "multi_label": {"task": "multi_label", "label_names": NAMES_OF_CLASSES},
    "regress": {"task": "regress", "scale": [3.0, 1.5]},
    "tag": {"task": "tag", "label_names": ["O", "B-thing", "I-thing"]},
    "causal_lm": {"task": "causal_lm"},
    "keras": {"task": "classify", "label_names": NAMES_OF_CLASSES},
}
PASSING = """import batchlab
from datasets import Dataset
from transformers import AutoTokenizer

for name in ("pad_batch", "mend_labels", "held_out_rows"):
    exec(batchlab.exercise(name).solution_source)
    assert batchlab.exercise(name).check(globals()[name])
tokenizer = AutoTokenizer.from_pretrained(batchlab.TINY_BERT)
rows = Dataset.from_list([{**tokenizer(str(n)), "label": n % 2} for n in range(200)])
batches = batchlab.Batches(rows, tokenizer=tokenizer, batch_size=8)
assert batchlab.Clinic(rows, tokenizer).check(2, batches)"""


def loaders(tokenizer):
    """By name. A name that has been stored must go on meaning the same loader."""
    lengths = random_lengths(41)
    classes = numbered(lengths)
    ids = list(classes["input_ids"])
    labels = {
        "regress": [n / 3 for n in lengths],
        "multi_label": [[n % 2, n % 3 % 2] for n in lengths],
        "tag": [[n % 5] * n for n in lengths],
        "causal_lm": [[-100, *row[1:]] for row in ids],
        "seq2seq": ids[::-1],
    }
    tasks = {task: numbered(lengths, label=column) for task, column in labels.items()}
    tasks["generate"] = classes.remove_columns("label")

    def batches(rows=classes, **options):
        return batchlab.Batches(rows, tokenizer=tokenizer, seed=5, **options)

    found = {}
    for order, shape, ranks in product(ORDERS, SHAPES, ({}, {"rank": 1, "world_size": 2})):
        found[f"{order} {shape} {ranks}"] = batches(order=order, **shape, **ranks)
    for (task, rows), shape in product(tasks.items(), SHAPES[::2]):
        if "layout" not in shape or task not in ("seq2seq", "generate"):
            found[f"{task} {shape}"] = batches(rows, task=task, **shape)
    for shape in SHAPES[::2]:
        found[f"RoBERTa {shape}"] = batches(model=transformers.RobertaConfig(), **shape)
        for options in ({}, {"stateful": True}, {"stateful": True, "num_workers": 1}):
            found[f"loader {shape} {options}"] = batchlab.to_dataloader(batches(**shape), **options)
    for options in ({"padding_side": "left"}, {"pad_to_multiple_of": 8}):
        found[str(options)] = batches(batch_size=4, **options)
    for order in ORDERS[:2]:
        options = {"batch_size": 3, "length": 9, "seed": 5, "order": order}
        found[f"masks {order}"] = batchlab.MaskedLMBatches(
            map(str, range(200)), tokenizer, **options
        )
    return found


def digest(batches):
    text = json.dumps(
        [plain(batches), {k: str(v.dtype) for k, v in batches[0].items()}], sort_keys=True
    )
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def answers(saved):
    if saved.task != "causal_lm":
        texts = {"text": TEXTS} | ({"text_pair": TEXTS[::-1]} if saved.pairs else {})
        return batchlab.label_rows(saved, Dataset.from_dict(texts))
    ids = saved.tokenizer.apply_chat_template(surface.CHAT, return_tensors="pt")["input_ids"]
    return {"ids": ids[0].tolist(), "logits": saved.model(ids).logits[0, -1].tolist()}


def _states(tokenizer):
    """Two steps into epoch 2, with what the unbroken run gave for the rest of it and the next."""
    for name, loader in loaders(tokenizer).items():
        loader.set_epoch(2)
        running = iter(loader)
        list(islice(running, 2))
        yield {"name": name, "state": loader.state_dict(), "then": digest([*running, *loader])}


def _tiny_model(name, vocabulary):
    if name == "keras":
        import keras
        import keras_hub

        keras.utils.set_random_seed(0)
        backbone = keras_hub.models.BertBackbone(vocabulary, 1, 1, 4, 4, max_sequence_length=16)
        model = keras_hub.models.BertTextClassifier(backbone, num_classes=3, preprocessor=None)
        model.set_weights([np.random.normal(size=x.shape) for x in model.get_weights()])
        return model
    torch.manual_seed(0)
    sizes = {
        "hidden_size": 4,
        "intermediate_size": 4,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
    }
    sizes |= {"vocab_size": vocabulary, "max_position_embeddings": 16, "initializer_range": 1.0}
    if name == "causal_lm":
        return transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes))
    config = transformers.BertConfig(num_labels=1 if name == "regress" else 3, **sizes)
    kind = "Token" if name == "tag" else "Sequence"
    return getattr(transformers, f"BertFor{kind}Classification")(config)


def _save_models(folder):
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    tokenizer = transformers.BertTokenizer({token: n for n, token in enumerate(tokens)})
    tokenizer.chat_template = TEMPLATE
    for name, description in MODELS.items():
        model = _tiny_model(name, len(tokens))
        path = batchlab.save_model(folder / name, model, tokenizer, max_length=12, **description)
        yield {
            "name": name,
            "saved with": description | {"max_length": 12},
            "answers": answers(batchlab.load_model(path)),
        }


def _surface(objects, release):
    members = {name: surface.members(value) for name, value in objects.items()}
    return {
        "signatures": surface.signatures(batchlab.__all__),
        "members": members,
        "methods": {
            f"{owner}.{name}": surface.parameters(method)
            for owner, names in members.items()
            for name in names
            if inspect.ismethod(method := getattr(objects[owner], name))
        },
        "exercises": {name: surface.exercise_parameters(name) for name in sorted(NAMES)},
        "commands": {command: surface.options(command, cwd=release) for command in COMMANDS},
        **{kind: list(names) for kind, names in surface.NAME_LISTS.items()},
    }


def _write_lines(path, entries):
    path.write_text("".join(json.dumps(entry) + "\n" for entry in entries))


def _entry_a_line(part):
    if not isinstance(part, dict):
        return json.dumps(part)
    return "{\n" + ",\n".join(f'  "{k}": {json.dumps(v)}' for k, v in part.items()) + "\n}"


def main(commit):
    release = Path(batchlab.__file__).resolve().parents[2]
    if release == ROOT:
        sys.exit("This is the working tree's batchlab. Put the release's helpers on PYTHONPATH.")
    (folder := STORED / commit).mkdir()
    batchlab.setup(frameworks=("tensorflow", "torch"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(batchlab.TINY_BERT)
    _write_lines(folder / "loader_states.jsonl", _states(tokenizer))
    _write_lines(folder / "models.jsonl", _save_models(folder / "models"))
    where = f"\nassert batchlab.__file__ == {batchlab.__file__!r}"
    execute(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(PASSING + where)]), folder)
    with tempfile.TemporaryDirectory() as scratch:
        saved = batchlab.load_model(folder / "models" / "classify")
        parts = _surface(surface.objects(tokenizer, saved, Path(scratch)), release)
    text = ",\n".join(f'"{name}": {_entry_a_line(part)}' for name, part in parts.items())
    (folder / "surface.json").write_text(f"{{\n{text}\n}}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
