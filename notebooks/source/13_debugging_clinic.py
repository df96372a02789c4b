# %% [markdown]
# # 13 · The debugging clinic
#
# **How do you find a fault that raises no error?**
#
# Each of the nine pipelines here runs, and would train a model that is quietly slower or worse.
# Afterwards you can diagnose such a pipeline from a picture of its batches, mend it, and confirm
# the repair with `audit`, which you can also point at your own work.
#
# About 45 minutes. For each case, read the code and the picture, and name the fault before you
# read on.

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
# ## A healthy patient first
#
# We take 800 messages from `intents`, sorted by label as a file might be, and the pipeline of
# lesson 02.

# %%
import numpy as np
import tensorflow as tf
import torch
from torch.utils.data import DataLoader
from transformers import AutoTokenizer, DataCollatorWithPadding

tokenizer = AutoTokenizer.from_pretrained(batchlab.TINY_BERT)
collator = DataCollatorWithPadding(tokenizer)
messages = batchlab.load_corpus("intents")["train"].shuffle(seed=0).select(range(800)).sort("label")


def tokenized(**options):
    columns = {"input_columns": "text", "remove_columns": "text", "batched": True}
    return messages.map(tokenizer, fn_kwargs=options, **columns)


def loader(dataset, collate_fn=collator):
    seeded = torch.Generator().manual_seed(0)
    return DataLoader(dataset, 8, shuffle=True, collate_fn=collate_fn, generator=seeded)


# %%
rows = tokenized(truncation=True, max_length=20)
report = batchlab.audit(loader(rows), tokenizer, num_labels=77)
assert report.codes == set()
report

# %% [markdown]
# `audit` reads two passes of whatever yields batches. It lists the faults, some figures that are
# not faults, and the checks that it could not make. In the cases below we print only each finding,
# through a helper that also insists on the diagnosis.


# %%
def confirm(sick, code, mended, **options):
    (finding,) = batchlab.audit(sick, tokenizer, **options).findings
    print(f"{finding.code}: {finding.evidence}\n{finding.remedy}")
    assert finding.code == code and not batchlab.audit(mended, tokenizer, **options).codes


# %% [markdown]
# ## Case 1: slow, though it pads dynamically
#
# **Predict:** this pipeline has `padding=True` and the right collator. What is wrong with its
# batch?

# %%
case_1 = loader(tokenized(padding=True))
batchlab.show_batch(next(iter(case_1)), tokenizer, title="Case 1")

# %% [markdown]
# No row comes near the right edge. `padding=True` inside `map` pads to the longest of up to a
# thousand rows, long before the collator sees them. Tokenize without padding.

# %%
confirm(case_1, "padding-waste", mended=loader(tokenized()))

# %% [markdown]
# ## Case 2: predictions that depend on the neighbours
#
# Someone has tidied this collator down to what seemed essential. The picture of its batch looks
# healthy, so we ask the model: does each row get the same output in the batch as alone?

# %%
from transformers import AutoModel


def essentials(examples):
    batch = collator(examples)
    return {"input_ids": batch["input_ids"], "labels": batch["labels"]}


bert = AutoModel.from_pretrained(batchlab.TINY_BERT).requires_grad_(False)
ids = essentials(rows[:8])["input_ids"]
alone = torch.cat([bert(torch.tensor([row])).pooler_output for row in rows[:8]["input_ids"]])
change = (bert(ids).pooler_output - alone).abs().amax(dim=1).tolist()
padding = (ids == 0).sum(dim=1).tolist()
by_padding = {
    f"row {n}: {padding[n]} cells of padding": change[n] for n in np.argsort(padding, kind="stable")
}
batchlab.show_bars(by_padding, title="Case 2", x="change in the output, in the batch against alone")
assert [gap > 1e-4 for gap in change] == [cells > 0 for cells in padding]

# %% [markdown]
# A row's output changes if it has any padding, and not otherwise. The attention mask was thrown
# away.

# %%
confirm(loader(rows, essentials), "missing-mask", mended=loader(rows))

# %% [markdown]
# ## Case 3: the mask is there this time
#
# This `tf.data` pipeline builds its own mask. The crosses in the picture mark cells where the mask
# and the ids disagree.

# %%
ragged = tf.ragged.constant(list(rows["input_ids"]))
examples = tf.data.Dataset.from_tensor_slices((ragged, list(rows["label"]))).map(
    lambda x, y: (x, y)
)


def with_mask(ids, label):
    return {"token_ids": ids, "padding_mask": tf.ones_like(ids)}, label


case_3 = examples.shuffle(800, seed=0).padded_batch(8).map(with_mask)
batchlab.show_batch(next(iter(case_3)), tokenizer, title="Case 3")

# %% [markdown]
# Every grey cell has a cross. The ones were made after the padding, so they cover it too. The
# model would read the padding just as in case 2, and a check for a missing mask would pass. Make
# the mask first, and let `padded_batch` pad it with zeros.

# %%
masked = examples.map(with_mask)
healthy = masked.shuffle(800, seed=0).padded_batch(8)
confirm(case_3, "wrong-mask", mended=healthy)

# %% [markdown]
# ## Case 4: a tagger with a wonderful accuracy
#
# This pipeline gives each word of a post a tag, as in lesson 08. Its collator was told to pad the
# labels with 0, like the ids. The picture writes each cell's tag beneath its token.
#
# **Predict:** tag 0 is `O`, for a word that is no part of a name. What will that do to the score?

# %%
from datasets import Dataset
from transformers import DataCollatorForTokenClassification

posts = batchlab.load_corpus("entities")["train"]
aligned = batchlab.align_tags(
    posts["tokens"][:400], posts["ner_tags"][:400], tokenizer, max_length=18
)
tagged = Dataset.from_dict(aligned).remove_columns("word_ids")
sick_collator = DataCollatorForTokenClassification(tokenizer, label_pad_token_id=0)

shortest = sorted(tagged, key=lambda row: len(row["labels"]))[:80:20]
names = posts.features["ner_tags"].feature.names
batchlab.show_batch(sick_collator(shortest), tokenizer, label_names=names, title="Case 4")

# %% [markdown]
# The grey cells have the tag `O` written in them. They are in the loss and in the accuracy, and
# they are very easy to get right.

# %%
mended = loader(tagged, DataCollatorForTokenClassification(tokenizer))
confirm(loader(tagged, sick_collator), "labels-on-padding", mended)

# %% [markdown]
# ### Exercise: mend the labels
#
# Return `labels` with -100 wherever `attention_mask` marks padding. Both are arrays of one shape.


# %% tags=["exercise"]
def mend_labels(labels, attention_mask):
    raise NotImplementedError


exercise = batchlab.exercise("mend_labels")
exercise.check(mend_labels)
# exercise.hint()
# exercise.solution()

# %% [markdown]
# ## Case 5: a model that learns nothing
#
# Some faults are not in any one batch. This picture shows the labels of the whole epoch, in the
# order that they arrive.


# %%
def labels_of(dataset):
    return [labels.numpy() for _, labels in dataset]


case_5 = masked.shuffle(16, seed=0).padded_batch(8)
batchlab.show_order({"labels": [np.concatenate(labels_of(case_5))]}, title="Case 5")

# %% [markdown]
# They climb from the first class to the last. There is a shuffle, but a buffer of 16 cannot undo
# a sorted file. Lesson 03 shows what that does to the score.

# %%
confirm(case_5, "sorted-labels", mended=healthy)

# %% [markdown]
# ## Case 6: shuffled, and yet
#
# Here the rows were mixed once, and the pipeline shuffles in every epoch as well. We draw the
# labels of a small version, for two epochs. Pick a batch in the first strip, and look for it in
# the second.

# %%
mixed = masked.shuffle(800, seed=0, reshuffle_each_iteration=False)
small = mixed.take(16).padded_batch(4).shuffle(100, seed=1)
batchlab.show_order({f"epoch {n}": labels_of(small) for n in (1, 2)}, title="Case 6")

# %% [markdown]
# The same four batches come back, in a new order, because the shuffle stands after the batching.
# Its close relative, a `cache` after the shuffle, does not even change the order.

# %%
confirm(mixed.padded_batch(8).shuffle(100, seed=1), "frozen-batches", mended=healthy)
confirm(healthy.cache(), "frozen-order", mended=masked.cache().shuffle(800).padded_batch(8))

# %% [markdown]
# ## Case 7: a validation score that is too good
#
# To give the rare classes more weight, their rows were repeated. Then a fifth was set aside for
# validation. The bars count the validation rows by whether training has the same tokens.

# %%
from datasets import concatenate_datasets


def oversampled(dataset):
    rare = dataset.filter(lambda label: label < 15, input_columns="label")
    return concatenate_datasets([dataset, rare, rare])


case_7 = oversampled(rows).train_test_split(test_size=0.2, seed=0)
known = {tuple(ids) for ids in case_7["train"]["input_ids"]}
twins = sum(tuple(ids) in known for ids in case_7["test"]["input_ids"])
counts = {"new to the model": len(case_7["test"]) - twins, "also in training": twins}
batchlab.show_bars(counts, title="Case 7", x="validation rows", form="{}")

# %% [markdown]
# Copies of one row fell on both sides, so the score partly measures memory. Split first, and then
# repeat only training rows. `audit` needs the validation batches for this check.

# %%
report = batchlab.audit(loader(case_7["train"]), tokenizer, validation=loader(case_7["test"]))
print(*(f"{finding.code}: {finding.evidence}" for finding in report.findings))
mended = rows.train_test_split(test_size=0.2, seed=0)
after = batchlab.audit(
    loader(oversampled(mended["train"])), tokenizer, validation=loader(mended["test"])
)
assert report.codes == {"split-leak"} and not after.codes

# %% [markdown]
# ### Exercise: find the leak
#
# Return the positions of the texts in `validation` that are also in `train`, ignoring letter case
# and extra spaces.


# %% tags=["exercise"]
def leaked_rows(train, validation):
    raise NotImplementedError


exercise = batchlab.exercise("leaked_rows")
exercise.check(leaked_rows)
# exercise.hint()
# exercise.solution()

# %% [markdown]
# ## Case 8: a masked LM that stops improving
#
# To save time, the masking was moved into `map`. The picture shows one message as the model meets
# it in three epochs. A pink cell is a token that the model is asked to predict, as in lesson 07.

# %%
from transformers import DataCollatorForLanguageModeling

masking = DataCollatorForLanguageModeling(tokenizer)
texts = rows.select_columns(["input_ids", "attention_mask"])
torch.manual_seed(0)
uncached = {"keep_in_memory": True, "load_from_cache_file": False}
once = texts.map(lambda row: {k: v[0] for k, v in masking([row]).items()}, **uncached)
pad_labels = DataCollatorForTokenClassification(tokenizer)

row = next(n for n, ids in enumerate(once["input_ids"]) if tokenizer.mask_token_id in ids)
batchlab.show_batch(pad_labels([once[row] for _ in range(3)]), tokenizer, title="Case 8")

# %% [markdown]
# The same question is asked each time, and the other tokens are never targets. Masking belongs in
# the collator.

# %%
confirm(loader(once, pad_labels), "frozen-masks", mended=loader(texts, masking))

# %% [markdown]
# ## Case 9: packed, fast and a little worse
#
# A model complained about the shape of a packed batch's mask, so someone replaced it with the
# usual kind. The picture shows which tokens of the first row may attend to which.

# %%
packed = batchlab.Batches(rows, pad_id=0, batch_size=4, layout="packed", row_length=32)


def simplified():
    for batch in packed:
        yield batch | {"attention_mask": (batch["input_ids"] != 0).astype(int)}


batch = next(iter(packed))
real, tokens = batch["input_ids"][0] != 0, tokenizer.convert_ids_to_tokens(batch["input_ids"][0])
masks = {"before": (batch["attention_mask"][0, 0] == 0) * 1.0, "now": np.outer(real, real) * 1.0}
axes = {"x": "token looked at", "y": "token that looks", "unit": "1 is allowed"}
batchlab.show_matrix(masks, title="Case 9", ticks=tokens, **axes)

# %% [markdown]
# There was a block for each example, and now there is one for the whole row. Each example can read
# its neighbours.

# %%
confirm(simplified, "packing-leak", mended=packed)

# %% [markdown]
# We passed `audit` the function `simplified`, so that it could make a second pass. Passing the
# generator itself is one more fault, and a common one in training loops: every epoch after the
# first is empty.

# %%
assert "one-shot" in batchlab.audit(simplified(), tokenizer).codes

# %% [markdown]
# ## What an audit cannot see
#
# It sees batches and nothing else. A clean report says nothing about a tokenizer that does not
# belong to the model, a model left in eval mode, a wrong learning rate or labels that are simply
# mistaken. So also look at a batch, compare with the majority guess, and check that the model can
# memorise a few rows.
#
# ## Take it home
#
# The most useful of the checks, for a shuffled training loader whose pad id never occurs in the
# text.
#
# ```python
# from datasets import load_dataset
# from torch.utils.data import DataLoader
# from transformers import AutoTokenizer, DataCollatorWithPadding
#
#
# def check(loader, pad_id):
#     first, second = list(loader), list(loader)
#     assert first and second, "a pass is empty"
#     for batch in first:
#         real = batch["input_ids"] != pad_id
#         assert (batch["attention_mask"] == real).all(), "the mask disagrees with the padding"
#         assert real.any(dim=0).float().mean() > 0.5, "the batch is far wider than its rows"
#
#     def members(batch):
#         return frozenset(tuple(row[row != pad_id].tolist()) for row in batch["input_ids"])
#
#     again = {members(batch) for batch in first} & {members(batch) for batch in second}
#     assert len(again) < len(first) / 2, "the same batches come in every epoch"
#     return sum(len(batch["labels"].unique()) for batch in first) / len(first)
#
#
# tokenizer = AutoTokenizer.from_pretrained("google/bert_uncased_L-2_H-128_A-2")
# dataset = load_dataset("legacy-datasets/banking77", split="train")
# dataset = dataset.map(tokenizer, input_columns="text", remove_columns="text", batched=True)
# loader = DataLoader(dataset, 32, shuffle=True, collate_fn=DataCollatorWithPadding(tokenizer))
# print(f"{check(loader, tokenizer.pad_token_id):.0f} classes in a batch, on average")
# ```

# %% [markdown]
# ## Quiz
#
# **1.** Which of these faults can you see in a single batch?
#
# <details><summary>Answer</summary>
#
# Wasted padding, a missing or wrong mask, labels on padding and a packing leak. The others show
# only across batches, epochs or splits.
#
# </details>

# %% [markdown]
# **2.** `audit` reports `frozen-order` for your validation loader. Is that a fault?
#
# <details><summary>Answer</summary>
#
# No. Evaluation should keep its order and its masks. Pass `training=False`.
#
# </details>

# %% [markdown]
# **3.** Three of your 3,000 validation texts are also in training. Is that a leak?
#
# <details><summary>Answer</summary>
#
# Hardly. Real data has a few natural duplicates, and they can move the score by a tenth of a point
# at most. `audit` gives the count as a figure.
#
# </details>

# %% [markdown]
# **Next:** [14 · Your own data](14_your_own_data.ipynb) takes a file of yours from the disk to a
# trained model.
