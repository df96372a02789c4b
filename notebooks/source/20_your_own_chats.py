# %% [markdown]
# # 20 · Your own chats
#
# **How do you get from your conversations to a chat model that you can use next week?**
#
# Lesson 14 took a table from the disk to a saved model. Conversations take the same road, with
# other hazards: three file shapes, chats that share their opening, and a length limit that cuts the
# very part you train on. Afterwards you can read and check a file of chats, split it without a
# leak, fine-tune a small model on the assistant's turns, save it, and answer a new file with it.
# Run the lesson once as it stands, and then change one cell to use your file.
#
# About 35 minutes. It uses PyTorch, and each run saves a model of about 540 MB. A figure after ≈
# depends on the run, so yours may differ.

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

settings = batchlab.setup(frameworks=("torch",), models=["HuggingFaceTB/SmolLM2-135M-Instruct"])

# %% [markdown]
# ## The one cell to change
#
# `FILE` is a JSON or JSONL file with one conversation a row. On Colab, upload it in the side panel
# first. `ROWS` and `LAYERS` keep this run within two minutes on a laptop. For a real run, raise both:
# the model has 30 layers. After a change here, run every cell below again.

# %% tags=["choices"]
FILE = None  # such as "support.jsonl"
CHECKPOINT = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROWS = 48  # conversations to train on
LAYERS = 12  # of the model's layers, how many of the last ones learn
RESULTS = "my-chat-model"  # the folder for the model of FILE

# %% [markdown]
# ## Reading
#
# Chats come in three shapes, named after the projects that made them common.
#
# | Shape | A row |
# |---|---|
# | messages | `{"messages": [{"role": "user", "content": "Hi"}, ...]}` |
# | ShareGPT | `{"conversations": [{"from": "human", "value": "Hi"}, ...]}` |
# | Alpaca | `{"instruction": "Translate.", "input": "Hi", "output": "Salut"}` |
#
# Until you name a file, we make one in ShareGPT's shape. Its assistant passes each customer on to
# a team, always in the same words. Some chats were saved twice: once after the first reply, and
# again after the customer's thanks.

# %%
import json
import tempfile

intents = batchlab.load_corpus("intents")["train"]
teams = [name.replace("_", " ") for name in intents.features["label"].names]


def saved_chats(row, twice):
    said = [("system", "Route the message."), ("human", row["text"])]
    said += [("gpt", f"Passed to: {teams[row['label']]}.")]
    said += [("human", "Thanks."), ("gpt", "Any time.")]
    turns = [{"from": who, "value": text} for who, text in said]
    return [turns[:3], turns] if twice else [turns[:3]]


customers = intents.shuffle(seed=0).select(range(160))
rows = [chat for n, row in enumerate(customers) for chat in saved_chats(row, twice=n % 3 == 0)]
scratch = tempfile.TemporaryDirectory()
example = Path(scratch.name) / "support.jsonl"
example.write_text("\n".join(json.dumps({"conversations": turns}) for turns in rows))
print(rows[0])

# %% [markdown]
# A chat template knows the roles `system`, `user` and `assistant`.
#
# **Predict:** you rename the keys to `role` and `content`, but leave the speakers as `human` and
# `gpt`. Does the template complain?

# %%
from transformers import AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(CHECKPOINT)
renamed = [{"role": turn["from"], "content": turn["value"]} for turn in rows[0]]
written = tokenizer.apply_chat_template(renamed, tokenize=False)
print(written)
assert "SmolLM2" not in CHECKPOINT or "assistant" not in written

# %% [markdown]
# Not a word. The model would learn to speak after the header `gpt`, and next week you would prompt
# it with `assistant`. `read_chats` turns all three shapes into the same messages, and stops at a
# row that it cannot use.

# %%
broken = Path(scratch.name) / "broken.jsonl"
broken.write_text("\n".join(json.dumps(turns) for turns in (rows[0], rows[0][:2])))
with batchlab.expect_error(ValueError, "is malformed"):
    batchlab.read_chats(broken)

# %%
chats = list(batchlab.read_chats(FILE or example)["messages"])
origin = {"trained_on": Path(FILE or example).name, "demo": not FILE}  # to save with the model
print(f"{len(chats):,} conversations. The first:", *chats[0], sep="\n")

# %% [markdown]
# Read a few of your own. The model will copy the assistant's manner, faults included.
#
# ### Exercise: whose turn is it?
#
# Some templates refuse a chat unless the user and the assistant take turns. A chat may open with
# one `"system"` message. After that come `"user"`, `"assistant"`, `"user"` and so on. Return the
# position of the first role that breaks this, or -1 if none does.


# %% tags=["exercise"]
def first_bad_turn(roles):
    raise NotImplementedError


exercise = batchlab.exercise("first_bad_turn")
exercise.check(first_bad_turn)
# exercise.hint()
# exercise.solution()

# %% [markdown]
# ## The split
#
# **Predict:** no two of our conversations need be equal for one to give away another. If every
# fifth row goes to validation, will any of their first questions also be in training?


# %%
def opening(chat):
    question = next(message["content"] for message in chat if message["role"] == "user")
    return " ".join(question.lower().split())


rest = {opening(chat) for n, chat in enumerate(chats) if n % 5}
leaked = sum(opening(chat) in rest for chat in chats[::5])
print(f"{leaked} of {len(chats[::5])} validation chats would open as a training chat does")
assert FILE or leaked

# %% [markdown]
# A chat that was saved again as it grew holds its earlier self, question and answer. Removing
# duplicates would not find it. So we split the *openings*, and each chat follows its own. (If all
# your chats open with "Hello", make `opening` return a customer's name or a later message.)

# %%
import random

openings = sorted({opening(chat) for chat in chats})
if len(openings) < 5:
    raise ValueError("Fewer than five chats open differently. Add chats, or change `opening`.")
held = set(random.Random(0).sample(openings, len(openings) // 5))
mixed = random.Random(0).sample(chats, len(chats))
train = [chat for chat in mixed if opening(chat) not in held]
validation = [chat for chat in mixed if opening(chat) in held]
print(f"{len(train):,} chats for training and {len(validation):,} for validation")
assert not {*map(opening, train)} & {*map(opening, validation)}

# %% [markdown]
# ### Exercise: split by group
#
# `groups` has each row's group. Count the distinct groups from 1, in the order in which they first
# appear. Every group whose count is a multiple of `every` goes to validation. Return the numbers of
# its rows, in rising order.


# %% tags=["exercise"]
def held_out_rows(groups, every):
    raise NotImplementedError


exercise = batchlab.exercise("held_out_rows")
exercise.check(held_out_rows)
# exercise.hint()
# exercise.solution()

# %% [markdown]
# ## How long, and what is trained on
#
# A limit costs more here than in lesson 14. It cuts the end of a row, and the end is the answer,
# with the token that teaches the model to stop. So we measure the rows as the template writes
# them, take a limit that leaves nearly all whole, and leave out the few that it would cut.

# %%
import numpy as np

lengths = np.array([len(ids) for ids in tokenizer.apply_chat_template(train)["input_ids"]])
limits = [64, 128, 256, 512, 1024]
max_length = next((n for n in limits if (lengths > n).mean() <= 0.01), limits[-1])
title = f"A limit of {max_length} leaves {(lengths <= max_length).mean():.1%} of the chats whole"
batchlab.show_lengths(lengths, title=title, limits=[n for n in limits if n <= max_length])

# %% [markdown]
# We stop at 1,024 tokens for the sake of a laptop's memory. `encode_chats` then makes targets of
# the assistant's turns alone, as you did in lesson 17. Chats differ widely in length, so a batch
# gets a budget of tokens and not a number of rows.

# %%
from datasets import Dataset


def batches_of(split, count):
    whole = [x for x in split if len(tokenizer.apply_chat_template(x)["input_ids"]) <= max_length]
    columns = batchlab.encode_chats(whole[:count], tokenizer, max_length=max_length)
    options = {"task": "causal_lm", "max_tokens": max(256, max_length)}
    return batchlab.Batches(Dataset.from_dict(columns), tokenizer=tokenizer, **options)


batches, held_out = batches_of(train, ROWS), batches_of(validation, max(1, ROWS // 6))
title = "Only the assistant's turns, and the token that ends each, are targets"
batchlab.show_batch(next(iter(held_out)), tokenizer, title=title, max_rows=4)

# %% [markdown]
# Look at this picture whenever the file or the model changes. The audit looks at all the batches.

# %%
report = batchlab.audit(batches, tokenizer, task="causal_lm", validation=held_out)
report

# %% [markdown]
# ## Fine-tuning
#
# There is no accuracy for free text, so we measure the loss on the validation answers, before and
# after. Batches hold different numbers of targets, so each batch's loss counts by its targets.

# %%
import torch
from transformers import AutoModelForCausalLM, LlamaForCausalLM  # noqa: F401 (a slow import)


def validation_loss(model):
    with torch.no_grad():
        parts = [
            (batchlab.torch_loss(model, b).item(), (b["labels"] != -100).sum()) for b in held_out
        ]
    return sum(loss * count for loss, count in parts) / sum(count for _, count in parts)


# %% [markdown]
# Only the last `LAYERS` layers learn. The others need no gradients and no optimizer state, which
# saves both memory and time.
#
# **Predict:** in about a dozen steps, which will the model learn: the form of our answers, or
# which team is right?

# %% tags=["training"]
trained = False
model = AutoModelForCausalLM.from_pretrained(CHECKPOINT, dtype=torch.float32).to(settings.device)
model.requires_grad_(False).model.layers[-LAYERS:].requires_grad_(True)
before = validation_loss(model)
losses = batchlab.train_torch(model, batches, learning_rate=min(1e-3, 6e-3 / LAYERS))
after = validation_loss(model)
trained = True

print(f"validation loss ≈ {before:.2f} before, and ≈ {after:.2f} after")
assert FILE or after < 0.7 * before
batchlab.show_curves({"loss": losses}, title="The training loss, which should fall on the whole")

# %% [markdown]
# We will read its answers below. First it goes to the disk, with its tokenizer, which holds the
# chat template, the limit and the training file's name. The model of our example goes in
# `demo-chat-model`, and yours in `RESULTS`. As in lesson 14, a name that is taken gets a number.

# %%
assert trained, "Not finished: run the training cell again."
results = batchlab.unused_path("demo-chat-model" if origin["demo"] else RESULTS or "my-chat-model")
batchlab.save_model(results, model, tokenizer, task="causal_lm", max_length=max_length, **origin)
print(f"saved in {results}:", *sorted(path.name for path in results.iterdir()))

# %% [markdown]
# ## Answering a new file
#
# This section needs nothing from the cells above. Next week, name your file here and run the
# section's cells. (In a new Colab session, run the set-up cell first, and upload the folder.) The
# file holds chats in any of the three shapes. Give them the system message that you trained with.
#
# Without `MODEL`, you get the model that this kernel has just saved. In a new kernel, `find_model`
# looks beside the notebook, and takes a demo only if there is nothing else. If it finds several
# chat models, it stops and lists them with their training files. Copy one name into `MODEL`.

# %% tags=["alone"]
NEW_FILE = None  # such as "next-week.jsonl"
MODEL = None  # such as "my-chat-model-2"
LONGEST_REPLY = 64  # tokens

# %% tags=["alone"]
import json
import tempfile
from pathlib import Path

import batchlab

loaded = None  # so that later cells cannot use an earlier model if this one stops
folder = MODEL or globals().get("results") or batchlab.find_model(chat=True)
loaded = batchlab.load_model(folder, device=batchlab.setup().device)
print(f"{folder}: {loaded}")
if NEW_FILE and (loaded.demo or not loaded.trained_on):
    print(f"WARNING: {folder} {'is' if loaded.demo else 'may be'} the demo. For yours, set MODEL.")

questions = ["I have lost my card.", "How do I change my address?", "Can I get my money back?"]
with tempfile.TemporaryDirectory() as made:
    sample = Path(made, "new.json")
    sample.write_text(
        json.dumps([{"system": "Route the message.", "instruction": x} for x in questions])
    )
    new = batchlab.read_chats(NEW_FILE or sample, answered=False, origin=True)
print(f"{len(new):,} chats to answer")

# %% [markdown]
# Check that this is the training file that you expect.
#
# A chat that ends with a reply loses that reply, so you can compare the model's with it. The
# prompts are padded on the left, for the reason that lesson 18 gave.


# %% tags=["alone"]
def replies_to(prompts):
    options = {"padding": True, "return_tensors": "pt", "add_special_tokens": False}
    texts = loaded.tokenizer.apply_chat_template(
        prompts, add_generation_prompt=True, tokenize=False
    )
    batch = loaded.tokenizer(texts, padding_side="left", **options).to(loaded.model.device)
    ids = loaded.model.generate(**batch, max_new_tokens=LONGEST_REPLY, do_sample=False)
    return loaded.tokenizer.batch_decode(
        ids[:, batch["input_ids"].shape[1] :], skip_special_tokens=True
    )


prompts = [chat[:-1] if chat[-1]["role"] == "assistant" else chat for chat in new["messages"]]
asked = {"row": list(new["row"])} | {
    f"{name} (in the file)": [cells[name][:30_000] for cells in new["cells"]]
    for name in new.features.get("cells", ())  # a spreadsheet's cell holds about 32,000 characters
}
asked["last message"] = [prompt[-1]["content"][:30_000] for prompt in prompts]

# %% tags=["alone", "nbval-ignore-output"]
import sys

from tqdm import tqdm

assert loaded, "No model is loaded: run the cells above, and read their message."
starts = tqdm(range(0, len(prompts), 8), file=sys.stdout, leave=False)
replies = [reply for start in starts for reply in replies_to(prompts[start : start + 8])]
for question, reply in zip(asked["last message"][:5], replies, strict=False):
    print(question[:60], "→", reply[:200])

exported = batchlab.unused_path(Path(folder, f"{Path(NEW_FILE or sample).stem}-answered.xlsx"))
batchlab.write_table(exported, asked | {"reply": replies})
batchlab.download_link(exported)

# %% [markdown]
# On our example it has the form, and it stops after one line. The teams are another matter:
# there are 77, and it has seen fewer chats than that, so it repeats one or makes them up. A manner
# takes dozens of examples, and knowledge takes many more. For a fixed list of answers, lesson 14's
# classifier is the better tool.

# %% [markdown]
# ## Take it home
#
# From any of the three shapes to `messages`, split by opening, in files that `SFTTrainer` and
# lesson 17's recipe can take. The three lines about `source` write an example file. Delete them,
# and give `load_dataset` your file's name.
#
# ```python
# import zlib
#
# from datasets import load_dataset
#
# source = load_dataset("legacy-datasets/banking77", split="train")
# source = source.map(lambda row: {"output": source.features["label"].int2str(row["label"])})
# source.rename_column("text", "instruction").to_json("example.jsonl")
#
# ROLES = {"system": "system", "human": "user", "gpt": "assistant"}
#
#
# def to_messages(row):
#     if row.get("messages"):
#         turns = [(turn["role"], turn["content"]) for turn in row["messages"]]
#     elif row.get("conversations"):
#         turns = [(ROLES[turn["from"]], turn["value"]) for turn in row["conversations"]]
#     else:
#         question = "\n\n".join(filter(None, [row["instruction"], row.get("input")]))
#         turns = [("user", question), ("assistant", row["output"])]
#     return {"messages": [{"role": role, "content": text} for role, text in turns]}
#
#
# def is_held_out(messages):  # by a checksum, so a chat keeps its side when the file grows
#     opening = next(turn["content"] for turn in messages if turn["role"] == "user")
#     return zlib.crc32(" ".join(opening.lower().split()).encode()) % 5 == 0
#
#
# rows = load_dataset("json", data_files="example.jsonl", split="train")
# chats = rows.map(to_messages, remove_columns=rows.column_names)
# for name, held in (("train", False), ("validation", True)):
#     part = chats.select([n for n, x in enumerate(chats["messages"]) if is_held_out(x) == held])
#     part.to_json(f"{name}.jsonl", force_ascii=False)
#     print(name, len(part))
# ```

# %% [markdown]
# ## Quiz
#
# **1.** Your file has no duplicate rows. Can a random split still leak?
#
# <details><summary>Answer</summary>
#
# Yes. One chat may be the beginning of another, or one question may be there with two answers.
# Split by what the rows share, here the opening.
#
# </details>

# %% [markdown]
# **2.** Why leave out a chat that is too long, where lesson 14 simply cut a long text?
#
# <details><summary>Answer</summary>
#
# A cut text keeps its label. A cut chat loses the end of its answer and the token that stops it,
# and those are the labels.
#
# </details>

# %% [markdown]
# **3.** Every training chat had the same system message, and next week's file has none. What does
# the model see?
#
# <details><summary>Answer</summary>
#
# The template's default system message, which it never saw in your chats. It may well fall back on
# its old manner. Prompt it as you trained it.
#
# </details>

# %% [markdown]
# That is the end of the course. [Lesson 00](00_start_here.ipynb) has the map, for when you need a
# part of it again.
