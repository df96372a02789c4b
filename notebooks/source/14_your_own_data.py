# %% [markdown]
# # 14 · Your own data
#
# **How do you get from your spreadsheet to a trained model?**
#
# Course data is clean, and yours is not. Afterwards you can read a file as people really save it,
# check its labels and duplicates, choose a length and a way to batch from its own figures,
# fine-tune in either framework, and export predictions that survive a spreadsheet. Run the lesson
# once as it stands, and then change one cell to use your file.
#
# About 45 minutes. A figure after ≈ depends on the run, so yours may differ.

# %% tags=["setup"]
import importlib.util
import subprocess
import sys
from pathlib import Path

REPOSITORY = ""
if importlib.util.find_spec("batchlab") is None:  # as on Colab
    source = REPOSITORY or max(map(str, Path().glob("batchlab-*.whl")), default="")
    if not source:
        raise SystemExit(
            "batchlab is not installed. Run `pip wheel --no-deps .` in the course's folder, "
            "or ask your teacher for that wheel. Put it beside this notebook and run again."
        )
    install = [sys.executable, "-m", "pip", "install", "--use-pep517", source]
    if (pip := subprocess.run(install, capture_output=True, text=True)).returncode:
        raise SystemExit(f"batchlab could not be installed from {source}:\n{pip.stderr[-2000:]}")
    importlib.invalidate_caches()

import batchlab

settings = batchlab.setup(frameworks=("tensorflow", "torch"))

# %% [markdown]
# ## The one cell to change
#
# `FILE` may be a CSV, TSV, XLSX, JSONL or Parquet file with a text and a label in each row. For a
# file with one word and its tag on each line, the *CoNLL* format, set `TAGGING` too. On Colab,
# upload the file in the side panel first.
#
# Leave `OPTIONS` empty at first. If the reader cannot tell what you mean, its message names the
# option to add, such as `{"text": "Review", "label": "Liked"}`, `{"header": False}` or, for pairs,
# `{"text": ["question", "answer"]}`. Set `RESULTS` to keep the model and the predictions.
# Otherwise they go to a temporary folder, which is deleted when the notebook stops. After a change
# here, run every cell below again.

# %% tags=["choices"]
FILE = None  # such as "reviews.xlsx"
OPTIONS = {}
TAGGING = False
FRAMEWORK = "torch"  # or "tensorflow"
RESULTS = None  # a new folder to keep the model and the predictions in, such as "my-results"

# %% [markdown]
# ## Reading
#
# Until you name a file, we make one that looks like a European spreadsheet's export: a title above
# the header, semicolons, labels typed in several ways, and some rows entered twice. Its last texts
# are there to make trouble.

# %%
import csv
import tempfile

scratch = tempfile.TemporaryDirectory()
example = Path(scratch.name) / "reviews.csv"
reviews = batchlab.load_corpus("sentiment")["train"].shuffle(seed=0).select(range(2400))
spellings = [["bad", "Bad", "bad "], ["good", "GOOD", "good"]]
lines = [[row["sentence"], spellings[row["label"]][n % 3]] for n, row in enumerate(reviews)]
lines += lines[:40] + [[text, "bad"] for text in ("NA", "007", "=1+1", "$5 or $6? <b>no</b> 👎 差")]
with open(example, "w", newline="", encoding="utf-8-sig") as file:
    csv.writer(file, delimiter=";").writerows([["Film survey"], [], ["Review", "Label"], *lines])

# %% [markdown]
# **Predict:** what does pandas make of it, once it has been told about the semicolons and the
# title?

# %%
import pandas as pd

table = pd.read_csv(example, sep=";", skiprows=2)
print("classes:", table["Label"].nunique(), "| last texts:", table["Review"].tolist()[-4:-1])
assert table["Label"].nunique() == 5 and table["Review"].isna().any()

# %% [markdown]
# Five classes where there are two, and the text "NA" has become a missing value. `read_table`
# finds the table for itself, keeps texts as they were typed, and treats labels that differ only in
# case or spaces as one. Where it cannot be sure, it stops and says what it found.

# %%
with batchlab.expect_error(ValueError, "matches none of the columns"):
    batchlab.read_table(example, label="Verdict")
assert batchlab.read_table(example)["text"][-4:-1] == ["NA", "007", "=1+1"]

# %%
read = batchlab.read_conll if TAGGING else batchlab.read_table
data = read(FILE or example, **OPTIONS)
target = "ner_tags" if TAGGING else "label"
inputs = [name for name in data.column_names if name != target]
names = (data.features[target].feature if TAGGING else data.features[target]).names
print(f"{len(data):,} rows and {len(names)} classes. The first row:\n{data[0]}")

# %% [markdown]
# Compare that count with the one in your spreadsheet, and read the first row. A wrong column is
# cheapest to catch now.
#
# ## Labels

# %%
from collections import Counter

import numpy as np


def all_labels(dataset):
    return np.hstack(list(dataset[target]))


balance = Counter(names[label] for label in all_labels(data)).most_common()
shown = dict(balance if len(balance) <= 14 else balance[:7] + balance[-7:])
title = f"The commonest class has {balance[0][1] / len(all_labels(data)):.0%} of the labels"
batchlab.show_bars(
    shown, title=title, x="count (the 7 largest and 7 smallest at most)", form="{:,}"
)

# %% [markdown]
# The share in the title is about the accuracy of always guessing that class. Look at the short
# bars too. A class with a handful of rows is often a misspelling of another, and will not be
# learned in any case.
#
# ## Duplicates, then the split
#
# **Predict:** if a text occurs twice and we split at random, what can happen?

# %%
frame = data.to_pandas()
spelled = frame[inputs].map(lambda text: " ".join(text if TAGGING else text.split()).lower())
frame["key"] = spelled.agg("\t".join, axis=1)
repeats = frame["key"].duplicated()
disputed = (frame[target].map(str).groupby(frame["key"]).nunique() > 1).sum()
print(f"{repeats.sum()} rows repeat an earlier text, and {disputed} texts have conflicting labels")

# %% [markdown]
# One copy can land on each side, which is the leak of lesson 13. So we keep only the first of
# each. Conflicting labels are worth mending in the file, since one of them is wrong.
#
# The split then takes every fifth row of each class for validation, so that small classes are on
# both sides. A class with fewer than five rows stays whole in training.

# %%
distinct = frame[~repeats].sample(frac=1, random_state=0)
groups = np.zeros(len(distinct)) if TAGGING else distinct[target]
held = distinct.groupby(groups).cumcount() % 5 == 4
if not held.any():
    raise ValueError(
        "No class has five distinct rows, so nothing is left to validate on. Add rows."
    )
train, validation = data.select(distinct.index[~held]), data.select(distinct.index[held])
train = settings.subset(train, 2500)
print(f"{len(train):,} rows for training and {len(validation):,} for validation")
assert not set(distinct["key"][held]) & set(distinct["key"][~held])

# %% [markdown]
# To keep the lesson short, `subset` uses up to 2,500 training rows. Remove that line for your real
# run.
#
# ### Exercise: a stratified split
#
# Return two lists of row numbers, for training and for validation. A class with n rows in `labels`
# gives `n // every` of them to validation, whichever you like.


# %% tags=["exercise"]
def stratified_split(labels, every):
    raise NotImplementedError


exercise = batchlab.exercise("stratified_split")
exercise.check(stratified_split)
# exercise.hint()
# exercise.solution()

# %% [markdown]
# ## How long, and how to batch
#
# **Predict:** what limit would leave 99% of your texts whole?

# %%
from transformers import AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(settings.checkpoint)
whole = tokenizer(*(list(train[name]) for name in inputs), is_split_into_words=TAGGING)
lengths = np.array([len(ids) for ids in whole["input_ids"]])
limits = [16, 32, 64, 128, 256, 512]
max_length = next((n for n in limits if (lengths > n).mean() <= 0.01), 512)

for n in limits:
    print(f"a limit of {n:3} cuts {(lengths > n).mean():5.1%} of the rows")
title = f"A limit of {max_length} leaves {(lengths <= max_length).mean():.1%} of the rows whole"
batchlab.show_lengths(lengths, title=title, limits=[n for n in limits if n <= max_length])

# %% [markdown]
# We take the smallest of the usual limits that cuts at most one row in a hundred, and never more
# than BERT's 512. If even that cuts many of yours, the model reads only their beginnings, so
# check that the label can be told from there.
#
# ### Exercise: choose a limit
#
# Return the smallest limit that leaves at least `share` of the `lengths` uncut.


# %% tags=["exercise"]
def length_limit(lengths, share):
    raise NotImplementedError


exercise = batchlab.exercise("length_limit")
exercise.check(length_limit)
# exercise.hint()
# exercise.solution()

# %% [markdown]
# Now we tokenize, and measure the padding under each way of batching from lessons 02, 10 and 11.

# %%
from datasets import Dataset


def encode(split):
    if TAGGING:
        columns = batchlab.align_tags(
            split["tokens"], split[target], tokenizer, max_length=max_length
        )
        return Dataset.from_dict(columns)
    texts = [list(split[name]) for name in inputs]
    columns = tokenizer(*texts, truncation=True, max_length=max_length)
    return Dataset.from_dict({**columns, "label": list(split[target])})


train_rows, validation_rows = encode(train), encode(validation)

# %%
ways = {
    f"fixed {max_length}": {"pad_to_multiple_of": max_length},
    "dynamic": {},
    "bucketed": {"order": "bucketed"},
    "packed": {"layout": "packed", "row_length": max_length},
}
padding = {}
for name, options in ways.items():
    epoch = batchlab.Batches(train_rows, pad_id=0, batch_size=32, **options)
    padding[name] = np.mean(np.concatenate([batch["input_ids"].ravel() for batch in epoch]) == 0)
batchlab.show_bars(
    padding, title="What each way spends on padding", x="share of cells", form="{:.0%}"
)
assert padding["bucketed"] <= padding["dynamic"] <= padding[f"fixed {max_length}"]

# %% [markdown]
# We take buckets, which work in both frameworks and save most of the padding. In a short run they
# can cost accuracy, as lesson 10 showed, so try `order="shuffled"` as well. Before spending any
# time on training, we audit the batches. A finding comes with its remedy, and lesson 13 explains
# each.

# %%
batches = batchlab.Batches(train_rows, pad_id=0, batch_size=32, order="bucketed")
held_out = batchlab.Batches(validation_rows, pad_id=0, batch_size=64, order="sequential")
report = batchlab.audit(batches, tokenizer, validation=held_out, num_labels=len(names))
report

# %% [markdown]
# ## Fine-tuning
#
# Each framework gets a function that trains, saves, and returns a way to get logits from the model
# as it was read back from disk. Small datasets need several epochs, so we take enough for about
# 200 steps.

# %%
import transformers

plan = {"learning_rate": 2 * settings.learning_rate, "epochs": min(10, -(-200 // len(batches)))}


def with_torch(results):
    task = "Token" if TAGGING else "Sequence"
    kind = getattr(transformers, f"AutoModelFor{task}Classification")
    model = kind.from_pretrained(settings.checkpoint, id2label=dict(enumerate(names)))
    losses = batchlab.train_torch(model.to(settings.device), batches, **plan)
    model.save_pretrained(results)
    saved = kind.from_pretrained(results).to(settings.device).requires_grad_(False)
    return losses, lambda source: [batchlab.torch_logits(saved, batch).cpu() for batch in source]


# %%
import json

import keras


def with_keras(results):
    backbone = batchlab.load_keras_backbone(settings.checkpoint)
    backbone.pooled_dense.trainable = not TAGGING
    hidden = backbone(backbone.input)["sequence_output" if TAGGING else "pooled_output"]
    logits = keras.layers.Dense(len(names))(keras.layers.Dropout(0.1)(hidden))
    model = keras.Model(backbone.input, logits)
    losses = batchlab.train_keras(model, batchlab.to_tf_dataset(batches), **plan)
    keras.Model(model.input, model.output).save(results / "model.keras")
    (results / "labels.json").write_text(json.dumps(names))
    saved = keras.saving.load_model(results / "model.keras")
    unpack = keras.utils.unpack_x_y_sample_weight
    return losses, lambda source: [saved(unpack(b)[0]) for b in batchlab.to_tf_dataset(source)]


# %% [markdown]
# Each run gets a folder of its own, with a number added if the name is taken. So no earlier result
# is lost, and nothing is saved over weights that a loaded model is still reading, which Windows
# can refuse.


# %%
def unused(path):
    number, candidate = 1, path
    while candidate.exists():
        number += 1
        candidate = path.with_stem(f"{path.stem}-{number}")
    return candidate


# %% tags=["training"]
trained = False
temporary = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
results = unused(Path(RESULTS or Path(temporary.name, "results")).resolve())
results.mkdir(parents=True)
losses, logits_of = {"torch": with_torch, "tensorflow": with_keras}[FRAMEWORK](results)
tokenizer.save_pretrained(results)
trained = True

print("saved in", results if RESULTS else "a temporary folder")
batchlab.show_curves(
    {"loss": losses}, title="The training loss, which should fall on the whole", smooth=10
)

# %% [markdown]
# Expect waves, since each batch holds texts of one length and some lengths are harder than
# others. Go by the trend. If it stays level, the model is learning nothing.
#
# ## The score, and the errors
#
# For a tagger, the predictions go back from subwords to words, as in lesson 08, and we score whole
# names too.

# %%
from seqeval.metrics import f1_score

assert trained, "Not finished: run the training cell again."
predicted = [row for logits in logits_of(held_out) for row in np.argmax(logits, axis=-1)]
if TAGGING:
    sizes = map(len, validation["tokens"])
    predicted = list(map(batchlab.tags_for_words, predicted, validation_rows["word_ids"], sizes))
    as_names = [[[names[t] for t in row] for row in x] for x in (validation[target], predicted)]
    print(f"entity F1 ≈ {f1_score(*as_names):.2f}")

truth, guesses = all_labels(validation), np.hstack(predicted)
accuracy = (guesses == truth).mean()
majority = (truth == np.bincount(all_labels(train)).argmax()).mean()
print(f"accuracy ≈ {accuracy:.2f}, against the majority guess of {majority:.2f}")
assert FILE or accuracy > majority + 0.1

# %%
from sklearn.metrics import confusion_matrix

worst = np.sort(np.argsort(-np.bincount(truth[guesses != truth], minlength=len(names)))[:10])
counts = {"": confusion_matrix(truth, guesses, labels=worst)}
axes = {"ticks": [names[n] for n in worst], "x": "predicted", "y": "true", "unit": "count"}
batchlab.show_matrix(counts, title="Off the diagonal are the classes that it confuses", **axes)

# %% [markdown]
# The matrix shows up to ten classes, those with the most mistakes. If your accuracy is no better
# than the guess, go back to lesson 09: the task may need a larger model, which `BATCHLAB_MODEL`
# selects. Then read the mistakes themselves. Some will turn out to be mistakes in the labels.

# %%
if TAGGING:
    output = {"word": [word for words in validation["tokens"] for word in words]}
else:
    output = {name: list(validation[name]) for name in inputs}
output |= {"label": [names[n] for n in truth], "predicted": [names[n] for n in guesses]}

# %% tags=["nbval-ignore-output"]
for row in np.flatnonzero(guesses != truth)[:5]:
    print(*(repr(column[row])[:70] for column in output.values()), sep=" | ")

# %% [markdown]
# ## Exporting predictions
#
# A spreadsheet that opens a CSV file guesses what each cell is. It turns `007` into 7, and runs a
# text that starts with `=` as a formula, which is a danger when strangers wrote the texts. An XLSX
# file can mark a cell as text, and `write_table` does so. The predictions are under your own label
# names.

# %%
assert trained, "Not finished: run the training cell again."
batchlab.write_table(unused(results / "predictions.xlsx"), output)
check = Path(tempfile.mkdtemp(dir=scratch.name)) / "check.xlsx"
batchlab.write_table(check, {"text": ["007", "=1+1"]})

from openpyxl import load_workbook

cells = load_workbook(check).active["A"][1:]
assert [(cell.value, cell.data_type) for cell in cells] == [("007", "s"), ("=1+1", "s")]
print(*sorted(path.name for path in results.iterdir()))

# %% [markdown]
# To label new texts, read them with `read_table(path, label=False)`, tokenize them with the same
# limit, and keep their order. Here we do it for one made-up row.

# %%
assert trained, "Not finished: run the training cell again."
text = "a warm and clever film"
new = [[text.split() if TAGGING else text] for _ in inputs]
encoded = tokenizer(*new, is_split_into_words=TAGGING, truncation=True, max_length=max_length)
new_rows = Dataset.from_dict(dict(encoded))
in_order = batchlab.Batches(new_rows, pad_id=0, batch_size=64, order="sequential")
answer = np.argmax(logits_of(in_order)[0][0], axis=-1)
numbers = batchlab.tags_for_words(answer, encoded.word_ids(), 5) if TAGGING else [answer]
print(*(names[number] for number in numbers))

# %% [markdown]
# If you later read a separate test file, pass `label_names=names`, so that its labels get the same
# numbers even when it lacks a class.
#
# ## Take it home
#
# From a CSV file to a clean split, with pandas alone. The recipe expects two columns: `text`, and
# `label`, which may hold names or numbers. Rename yours if they differ. The two lines about `source`
# write such a file. Delete them, and give `read_csv` your file's name.
#
# ```python
# import pandas as pd
# from datasets import Dataset, load_dataset
#
# source = load_dataset("legacy-datasets/banking77", split="train").to_pandas()
# source.to_csv("example.csv", index=False)
#
# table = pd.read_csv("example.csv", dtype=str, keep_default_na=False, encoding="utf-8-sig")
# table["label"] = table["label"].str.strip().str.lower()
# unlabelled = table.index[table["label"] == ""]
# if len(unlabelled):
#     raise ValueError(f"These rows have no label: {list(unlabelled + 2)}")
#
# repeats = table["text"].str.lower().str.split().str.join(" ").duplicated()
# dataset = Dataset.from_pandas(table[~repeats], preserve_index=False).class_encode_column("label")
# splits = dataset.train_test_split(test_size=0.2, stratify_by_column="label", seed=0)
# print(repeats.sum(), "duplicates left out;", splits.num_rows)
# ```

# %% [markdown]
# ## Quiz
#
# **1.** Why remove duplicates before the split, and not after?
#
# <details><summary>Answer</summary>
#
# Because a pair of copies may be parted by the split. Looking at each side alone afterwards would
# never find it.
#
# </details>

# %% [markdown]
# **2.** Your labels are 1, 2 and 5. How many outputs does the model need?
#
# <details><summary>Answer</summary>
#
# Three, once they are numbered 0, 1 and 2. Keep the list of names, to turn predictions back.
#
# </details>

# %% [markdown]
# **3.** One text in your file has 3,000 tokens and the rest have under 60. What limit do you
# choose?
#
# <details><summary>Answer</summary>
#
# 64. A limit is for the bulk of the data, and that one text is worth reading: it may be several
# rows joined by a stray quotation mark.
#
# </details>

# %% [markdown]
# That is the end of the course. [Lesson 00](00_start_here.ipynb) has the map, for when you need a
# part of it again.
