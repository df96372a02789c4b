# %% [markdown]
# # 12 · Workers, shards and resuming
#
# **What breaks when there is more than one process?**
#
# A large job has several GPUs, more data than memory, and a machine that can be taken away halfway
# through an epoch. Afterwards you can split data between workers and between GPUs without
# repeating a row, stream a corpus from disk, launch real distributed training, and stop and go on
# exactly where you were. Everything here runs on the CPU, with real processes.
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
# Other processes need files to read, so after loading our data we move into a temporary folder.

# %%
import atexit
import os
import tempfile

import numpy as np
import torch
from torch.utils.data import DataLoader
from transformers import AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(batchlab.TINY_BERT)
intents = batchlab.load_corpus("intents")["train"].sort("label")
rows = intents.map(tokenizer, input_columns="text", remove_columns="text", batched=True)

# %%
if "folder" not in globals():  # running this cell again must not lose the files
    folder = tempfile.TemporaryDirectory()
    atexit.register(os.chdir, Path.cwd())  # Windows cannot delete the folder that we stand in
os.chdir(folder.name)

# %% [markdown]
# ## Workers that repeat rows
#
# A *worker* is a process that prepares batches for one training loop. With an ordinary dataset,
# the `DataLoader` tells each worker which rows to fetch. An `IterableDataset` has no row numbers,
# only `__iter__`, and each worker gets a copy of it. We write ours to a file, so that workers can
# import it on any system.

# %%
# %%writefile counting.py
from torch.utils.data import IterableDataset, get_worker_info


class Numbers(IterableDataset):
    def __iter__(self):
        return iter(range(12))


class SplitNumbers(IterableDataset):
    def __iter__(self):
        worker = get_worker_info()
        return iter(range(worker.id, 12, worker.num_workers) if worker else range(12))


# %% [markdown]
# **Predict:** how many rows will `Numbers` give under two workers?

# %%
sys.path.insert(0, folder.name)
import counting

kinds = {"Numbers": counting.Numbers(), "SplitNumbers": counting.SplitNumbers()}
arrived = {name: list(DataLoader(numbers, 3, num_workers=2)) for name, numbers in kinds.items()}
batchlab.show_order(arrived, title="Each worker yields everything, unless it takes a share")
assert [len(torch.cat(batches)) for batches in arrived.values()] == [24, 12]

# %% [markdown]
# Twenty-four, with every batch twice in a row. The remedy is in `SplitNumbers`: ask which worker
# this is, and take only that share.
#
# ## Workers that repeat masks
#
# Workers are started afresh for each epoch, from the state of the main process. Whatever changed
# inside them, such as a random number generator, is lost.
#
# **Predict:** a masking collator is given a seed, for the sake of repeatable runs. Do two epochs
# get different masks?

# %%
from transformers import DataCollatorForLanguageModeling


def masks_change(loader):
    first, second = ([batch["labels"].tolist() for batch in loader] for _ in range(2))
    return first != second


seeded = DataCollatorForLanguageModeling(tokenizer, seed=1)
stock = DataLoader(rows[:32]["input_ids"], 8, collate_fn=seeded, num_workers=1)
windows = batchlab.MaskedLMBatches(
    intents[:32]["text"], tokenizer, batch_size=8, length=16, order="sequential"
)
changes = masks_change(stock), masks_change(batchlab.to_dataloader(windows, num_workers=1))
print("new masks from the seeded collator:", changes[0])
print("new masks from MaskedLMBatches:    ", changes[1])
assert changes == (False, True)

# %% [markdown]
# No: dynamic masking has silently become static. Leave the collator's seed out, or keep the
# workers alive with `persistent_workers=True`. `MaskedLMBatches` goes another way. Its workers
# hold no state, and a batch's masks are worked out from the seed, the epoch and the batch's
# number.
#
# ## Shards for ranks
#
# In *data-parallel* training, each GPU has its own process, called a *rank*, with a full copy of
# the model and its own *shard* of the data. The number of ranks is the *world size*. After each
# step they average their gradients, so they must all take the same number of steps, or one waits
# for ever.
#
# **Predict:** how does PyTorch's `DistributedSampler` share 10 rows among 3 ranks? And what does
# it give in the second epoch?

# %%
from torch.utils.data import DistributedSampler

samplers = [DistributedSampler(range(10), num_replicas=3, rank=rank) for rank in range(3)]
shards = {"epoch 1": [list(s) for s in samplers], "epoch 2": [list(s) for s in samplers]}
for sampler in samplers:
    sampler.set_epoch(1)
shards["after set_epoch"] = [list(sampler) for sampler in samplers]
batchlab.show_order(
    shards,
    title="Ten rows become twelve, and the order waits for set_epoch",
    x="the rows of ranks 0, 1 and 2",
)
assert shards["epoch 1"] == shards["epoch 2"] != shards["after set_epoch"]
assert np.size(shards["epoch 1"]) == 12

# %% [markdown]
# Each group is one rank's share. The ranks must agree on the shuffle without talking, so it comes
# from the seed and the epoch alone, and stays the same until you call `set_epoch`. And two rows
# are repeated to make the shares equal. That is harmless in training, but in evaluation it counts
# those rows twice.
#
# `Batches` takes `rank` and `world_size`. For training it leaves the odd rows out, different ones
# in each epoch. In sequential order, for evaluation, it gives every row exactly once.

# %%
ten = rows.select(range(10)).add_column("row", list(range(10)))


def shares(order):
    alike = {"tokenizer": tokenizer, "batch_size": 2, "order": order, "world_size": 3}
    ranks = [batchlab.Batches(ten, rank=rank, **alike) for rank in range(3)]
    return [[row for batch in rank for row in batch["row"]] for rank in ranks], ranks[0].left_over


(training, left_over), (evaluation, _) = shares("shuffled"), shares("sequential")
ours = {"training": training, "evaluation": evaluation}
batchlab.show_order(
    ours,
    title="Equal shares for training, and every row once for evaluation",
    x="the rows of ranks 0, 1 and 2",
)
assert [len(share) for share in training] == [3, 3, 3] and left_over == 1
assert sorted(np.concatenate(evaluation)) == list(range(10))

# %% [markdown]
# The evaluation shares are unequal, so add up each rank's counts of right answers and of rows, and
# divide once at the end.
#
# ### Exercise: a rank's share
#
# `order` is the shuffled list of rows that all ranks agree on. Leave out its last few, so that the
# rest divides evenly. Deal the rest out in turn, starting with rank 0, and return the share of
# `rank`.


# %% tags=["exercise"]
def rank_rows(order, rank, world_size):
    raise NotImplementedError


exercise = batchlab.exercise("rank_rows")
exercise.check(rank_rows)
# exercise.hint()
# exercise.solution()

# %% [markdown]
# ## Streaming
#
# A corpus larger than memory is kept as many files, also called shards, and *streamed*: read a
# piece at a time. We write our corpus, sorted by label, as 32 Parquet files.
#
# A stream has no row numbers to shuffle. `shuffle` can only reorder the files and then use a
# buffer, as in lesson 03.
#
# **Predict:** is reordering the files enough to mix the classes?

# %%
from datasets import load_dataset

corpus = intents.add_column("row", list(range(len(intents))))
for number in range(32):
    corpus.shard(32, number).to_parquet(f"part-{number:02}.parquet")
stream = load_dataset("parquet", data_files=f"{folder.name}/*.parquet", streaming=True)["train"]

streams = {"as stored": stream, "files shuffled": stream.shuffle(seed=0, buffer_size=1)}
streams["and a buffer of 2,000"] = stream.shuffle(seed=0, buffer_size=2000)
labels = {name: [row["label"] for row in source] for name, source in streams.items()}

# %%
title = "Shuffling the files mixes only a few at a time, and a buffer adds to that"
batchlab.show_order(
    {name: [values] for name, values in labels.items()}, title=title, x="order of arrival"
)
mixing = [np.mean([len(set(x[n : n + 32])) for n in range(0, len(x), 32)]) for x in labels.values()]
for name, classes in zip(labels, mixing, strict=True):
    print(f"{name}: ≈ {classes:.0f} of the 77 classes in a batch of 32")
assert mixing[0] < 2 and mixing[1] < 0.7 * mixing[2]

# %% [markdown]
# The shade is the label. Reordering helps only as far as several files are read at once, and the
# buffer mixes what is near. So shuffle the rows once when you write the files, and use both on top
# of that.
#
# `split_dataset_by_node` gives each rank its own files when their number divides evenly, and a
# `DataLoader` divides a rank's files among its workers.

# %%
from datasets.distributed import split_dataset_by_node

seen = []
for rank in range(2):
    mine = split_dataset_by_node(stream, rank=rank, world_size=2)
    seen.append(torch.cat([batch["row"] for batch in DataLoader(mine, 256, num_workers=2)]))
print("rows for each rank:", [len(share) for share in seen])
assert sorted(torch.cat(seen).tolist()) == list(range(len(intents)))

# %% [markdown]
# Every row came once. Files are rarely of equal size, though, so with a stream, train for a set
# number of steps and not until the data ends.
#
# ## A script for several processes
#
# This is a whole training script, and you can take it to a cluster. `torchrun` starts it once for
# each rank, and `DistributedDataParallel` averages the gradients. The ranks talk through NCCL on
# GPUs and through gloo on CPUs. Three details matter.
#
# - Under a token budget, ranks have unequal batches, so each loss is weighted by its share of the
#   rows, as in lesson 04. Such shares are meant to be added. But the ranks' gradients are averaged,
#   which divides their sum by `world_size`, so we multiply by `world_size` to undo that. With equal
#   batches the two factors cancel, and the weight is 1.
# - The checkpoint holds the loader's state beside the model's and the optimiser's. It is written
#   under another name and then renamed, so a kill during a save leaves the last good one.
# - Dropout is seeded from the step, so a resumed run draws the same numbers.

# %% tags=["script"]
# %%writefile train.py
import argparse
import os
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from datasets import load_from_disk
from transformers import AutoModelForSequenceClassification

import batchlab

parser = argparse.ArgumentParser()
parser.add_argument("data", help="a tokenized dataset, written by save_to_disk")
parser.add_argument("checkpoint", type=Path, help="written as it goes; resumed if it exists")
parser.add_argument("--steps", type=int, required=True)
parser.add_argument("--save-every", type=int, default=100)
parser.add_argument("--model", default=batchlab.TINY_BERT)
parser.add_argument("--dropout", type=float, default=0.1)
parser.add_argument("--cuda", action="store_true", help="one GPU for each rank")
parser.add_argument("--meet", default="env://", help="how the ranks find each other")
args = parser.parse_args()

rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
device = f"cuda:{os.environ['LOCAL_RANK']}" if args.cuda else "cpu"
if args.cuda:
    torch.cuda.set_device(device)
backend, patience = "nccl" if args.cuda else "gloo", timedelta(minutes=5)
dist.init_process_group(backend, args.meet, patience, world_size, rank)

data = load_from_disk(args.data)
shard = {"rank": rank, "world_size": world_size}
loader = batchlab.to_dataloader(
    batchlab.Batches(data, pad_id=0, max_tokens=256, order="bucketed", **shard)
)
torch.manual_seed(0)
model = AutoModelForSequenceClassification.from_pretrained(
    args.model,
    num_labels=data.features["label"].num_classes,
    hidden_dropout_prob=args.dropout,
    attention_probs_dropout_prob=args.dropout,
    use_kernels=False,  # otherwise, on a GPU, transformers downloads kernels from the Hub
).to(device)
optimizer, step = torch.optim.AdamW(model.parameters(), lr=3e-4), 0
parts = {"model": model, "optimizer": optimizer, "loader": loader}
if args.checkpoint.exists():
    saved = torch.load(args.checkpoint, map_location="cpu")
    if saved.get("format") != 1:
        raise SystemExit(f"{args.checkpoint} was not written by this script. Name another file.")
    step = saved["step"]
    for name, part in parts.items():
        part.load_state_dict(saved[name])


def save():
    draft = args.checkpoint.with_name(args.checkpoint.name + ".part")
    with open(draft, "wb") as file:
        states = {name: part.state_dict() for name, part in parts.items()}
        torch.save({"format": 1, "step": step, **states}, file)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(args.checkpoint)


shared = torch.nn.parallel.DistributedDataParallel(model.train())
while step < args.steps:  # each pass over the loader is the next epoch
    for batch in loader:
        torch.manual_seed(step * world_size + rank)
        total = torch.tensor(len(batch["labels"]), device=device)
        dist.all_reduce(total)
        loss = shared(**{name: tensor.to(device) for name, tensor in batch.items()}).loss
        (loss * len(batch["labels"]) * world_size / total).backward()
        optimizer.step()
        optimizer.zero_grad()
        step += 1
        if rank == 0 and (step % args.save_every == 0 or step == args.steps):
            save()
        if step == args.steps:
            break
dist.barrier()
dist.destroy_process_group()

# %% [markdown]
# On a machine with four GPUs you would type `torchrun --nproc-per-node 4 train.py data run.pt
# --steps 1000 --cuda`. From a notebook we take more care. The two ranks meet through files and
# talk only over *loopback*, the network that never leaves this machine. And after three minutes or
# an interrupt we end `torchrun` and each of its ranks. Calling `terminate()` on it would not do: on
# Windows that gives it no chance to stop the ranks, and they would train on unseen.

# %% tags=["launcher"]
import contextlib
import socket

import psutil


def end_with_children(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        process.suspend()  # so that it starts no more of them
        for child in process.children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
        process.kill()
    process.communicate()


def torchrun(*arguments, seconds=180):
    private = {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1", "OMP_NUM_THREADS": "1"}
    private["HF_HUB_OFFLINE"] = "1"  # the ranks take the model from the cache
    if os.name != "nt":
        private["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)  # the first is loopback
    with tempfile.TemporaryDirectory(dir=".") as meeting:
        command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
        command += ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", "--local-addr=127.0.0.1"]
        command += [f"--rdzv-endpoint={Path(meeting).name}/launch", "train.py", *arguments]
        command += ["--meet", Path(meeting, "ranks").resolve().as_uri()]
        process = psutil.Popen(command, env=os.environ | private, stderr=subprocess.PIPE)
        try:
            errors = process.communicate(timeout=seconds)[1]
        finally:
            if process.poll() is None:
                end_with_children(process)
    if process.returncode:
        raise RuntimeError(errors.decode(errors="replace"))


# %% [markdown]
# **Predict:** two ranks take one step on batches of different sizes. Is their gradient that of one
# process on both batches together? We can read it from the checkpoint, since AdamW's running
# average after one step is a tenth of the gradient.

# %%
data = rows.shuffle(seed=0).select(range(100))
numbered = data.add_column("row", list(range(100)))
numbered.save_to_disk("data")

options = {"tokenizer": tokenizer, "max_tokens": 256, "order": "bucketed", "world_size": 2}
firsts = [next(iter(batchlab.Batches(numbered, rank=rank, **options)))["row"] for rank in (0, 1)]
print("rows in the two batches:", *map(len, firsts))

# %% tags=["training"]
stepped = False
torchrun("data", "one-step.pt", "--steps=1", "--dropout=0")
after_one = torch.load("one-step.pt")
averages = [state["exp_avg"] for state in after_one["optimizer"]["state"].values()]
stepped = True

# %%
from transformers import AutoModelForSequenceClassification, DataCollatorWithPadding

assert stepped, "Not finished: run the training cell again."
torch.manual_seed(0)  # the same new head as in the script
model = AutoModelForSequenceClassification.from_pretrained(batchlab.TINY_BERT, num_labels=77)
model(**DataCollatorWithPadding(tokenizer)(data[np.concatenate(firsts)])).loss.backward()

pairs = zip(model.parameters(), averages, strict=True)
gradient_gap = max((weight.grad - 10 * average).abs().max().item() for weight, average in pairs)
print(f"largest difference between gradients ≈ {gradient_gap:.0e}")
assert len(firsts[0]) != len(firsts[1]) and gradient_gap < 1e-5

# %% [markdown]
# It is. Two processes are one larger batch, and nothing else.
#
# ## Stopping and going on
#
# Suppose that a checkpoint holds only the model and the optimiser. We stop an epoch of four steps
# after two, and do the other two in a new run, which makes its loader afresh.


# %%
def two_steps():
    loader = DataLoader(range(12), 3, shuffle=True, generator=torch.Generator().manual_seed(0))
    return list(loader)[:2]


runs = {"before the stop": two_steps(), "after it": two_steps()}
batchlab.show_order(runs, title="Without the loader's state, the same rows come again")
assert torch.equal(*map(torch.cat, runs.values())) and not hasattr(DataLoader, "state_dict")

# %% [markdown]
# The new run starts at the top of the epoch, so half of the rows are seen twice and the others not
# at all. The loader's state is all that is missing, and it is small, because the order can be
# worked out again from the seed and the epoch. Our script saves it.
#
# **Predict:** with dropout on, we stop a run after 2 steps and resume it up to step 8, into its
# second epoch. Another run never stops. How close will the weights be?

# %% tags=["training"]
trained = False
for name in ("broken.pt", "unbroken.pt"):
    Path(name).unlink(missing_ok=True)
torchrun("data", "broken.pt", "--steps=2")
print({key: torch.load("broken.pt")["loader"][key] for key in ("format", "epoch", "step")})
for name in ("broken.pt", "unbroken.pt"):
    torchrun("data", name, "--steps=8")
resumed, unbroken = torch.load("broken.pt"), torch.load("unbroken.pt")
trained = True

assert all(torch.equal(resumed["model"][name], x) for name, x in unbroken["model"].items())
assert resumed["loader"]["epoch"] >= 1

# %% [markdown]
# Equal to the last bit. The state counts the batches that the loop consumed, not those that
# workers had fetched ahead. Lightning puts it in its own checkpoints, but only if the training
# loader has `state_dict` and `load_state_dict`. A plain `DataLoader` has neither, so there Lightning
# too repeats the epoch's first rows. The loader from `to_dataloader` has both, and so has
# torchdata's `StatefulDataLoader`, which `to_dataloader(batches, stateful=True)` gives.
#
# The state also records what the batches were made from, because step 4 of another plan would be
# other rows.

# %%
assert trained, "Not finished: run the training cell again."
with batchlab.expect_error(ValueError, "saved from other batches"):
    batchlab.Batches(numbered, **options | {"world_size": 4}).load_state_dict(resumed["loader"])

# %% [markdown]
# ### Exercise: what is left to do
#
# A run has `epochs` epochs of `steps_an_epoch` steps, and `steps_done` steps are done. Return the
# `(epoch, step)` pairs that remain, in order and counting from 0.


# %% tags=["exercise"]
def remaining_steps(steps_done, steps_an_epoch, epochs):
    raise NotImplementedError


exercise = batchlab.exercise("remaining_steps")
exercise.check(remaining_steps)
# exercise.hint()
# exercise.solution()

# %% [markdown]
# ## The same in TensorFlow
#
# `MirroredStrategy` does this within one process: it copies the model to each device and splits
# every batch between the copies, the *replicas*. We make two devices out of the CPU, which must
# happen before TensorFlow first computes anything.
#
# **Predict:** 7 rows are split into 4 and 3. By what must each replica divide its summed loss?

# %%
import tensorflow as tf

cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
with strategy.scope():
    mirrored = batchlab.load_keras_classifier(batchlab.TINY_BERT, 77)
in_sevens = batchlab.Batches(data, tokenizer=tokenizer, batch_size=7)
seven = next(iter(batchlab.to_tf_dataset(in_sevens)))


def loss_of(features, labels):
    each = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, mirrored(features))
    return tf.nn.compute_average_loss(each, global_batch_size=7)


# %%
(split,) = strategy.experimental_distribute_dataset(tf.data.Dataset.from_tensors(seven))
on_two = strategy.reduce("SUM", strategy.run(loss_of, args=split), axis=None)
with tf.device("CPU:0"):
    mirrored_gap = abs(float(on_two - loss_of(*seven)))
sizes = [len(part) for part in strategy.experimental_local_results(split[1])]
print(f"rows on each replica: {sizes}; difference from one device ≈ {mirrored_gap:.0e}")
assert sizes == [4, 3] and mirrored_gap < 1e-5

# %% [markdown]
# By 7, the size of the whole batch, and the results are then added. It is the same rule as in
# PyTorch: every row must count the same, wherever it was computed. There is no factor for the
# number of replicas here, because TensorFlow adds where `DistributedDataParallel` averages.
#
# ## Take it home
#
# A stream that is split across ranks and can be resumed, with stock parts. There is no `shuffle`
# here, because a resumed stream loses whatever was in its buffer. For exact resuming, shuffle the
# rows when you write the files.
#
# ```python
# import os
#
# from datasets import load_dataset
# from datasets.distributed import split_dataset_by_node
# from torchdata.stateful_dataloader import StatefulDataLoader
#
# rank, world_size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
#
#
# def make_loader():
#     stream = load_dataset("legacy-datasets/banking77", split="train", streaming=True)
#     return StatefulDataLoader(split_dataset_by_node(stream, rank, world_size), batch_size=32)
#
#
# loader = make_loader()
# batches = iter(loader)
# for _ in range(5):
#     next(batches)
# state = loader.state_dict()  # save one for each rank, beside the model
#
# resumed = make_loader()
# resumed.load_state_dict(state)
# assert next(iter(resumed))["text"] == next(batches)["text"]
# print("resumed with the very next batch")
# ```

# %% [markdown]
# ## Quiz
#
# **1.** You go from 0 workers to 4, and an epoch takes four times as many steps. Why?
#
# <details><summary>Answer</summary>
#
# The dataset is an `IterableDataset` that does not look at `get_worker_info`, so each worker
# yields all of it.
#
# </details>

# %% [markdown]
# **2.** Your accuracy on eight GPUs differs slightly from the same model's on one. Why?
#
# <details><summary>Answer</summary>
#
# `DistributedSampler` repeated some rows to make the shares equal, or the ranks' accuracies were
# averaged although their shares differ.
#
# </details>

# %% [markdown]
# **3.** A job hangs at the end of its first epoch, with no error. What is the likely cause?
#
# <details><summary>Answer</summary>
#
# One rank had a batch more than the others, and is waiting for gradients that will never come.
#
# </details>

# %% [markdown]
# **Next:** [13 · The debugging clinic](13_debugging_clinic.ipynb) puts the whole course to the
# test.
