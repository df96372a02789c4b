"""The faults in what a pass holds: nothing, the same examples again, or the validation's."""

from collections import Counter

from batchlab.auditing.report import Fault
from batchlab.auditing.summary import Reading

LEAK_SHARE = 0.05  # public corpora share up to about 2% of their validation rows by accident


def _empty(reading: Reading) -> str | None:
    return None if reading.first.unbatched else "The first pass gave no batch."


def _unbatched(reading: Reading) -> str | None:
    shape = reading.first.unbatched
    return f"The first element has token ids of shape {shape}." if shape else None


def _one_shot(reading: Reading) -> str | None:
    used_up = reading.second.ended and (reading.second.continues or not reading.second.batches)
    return "The batches can be read once, and a new pass gives nothing." if used_up else None


def _repeated_examples(reading: Reading) -> str | None:
    counts = Counter(reading.first.keys)
    repeated = sum(count > 1 for count in counts.values())
    if not reading.first.finite:
        reading.skip("repeated-examples, as the pass may be endless")
    elif repeated >= max(len(counts) / 2, 2):
        return f"{repeated:,} of {len(counts):,} distinct examples came more than once in a pass."
    return None


def _split_leak(reading: Reading) -> str | None:
    validation = reading.validation
    if validation is None or not validation.batches:
        reading.skip("split-leak, which needs batches in validation")
        return None
    if not (reading.first.ended and validation.ended):
        reading.skip("split-leak among the rows past max_examples")
    held_out = set(validation.keys)
    shared = len(held_out & {*reading.first.keys, *reading.second.keys})
    evidence = f"{shared:,} of {len(held_out):,} distinct validation examples are in training too."
    if shared > LEAK_SHARE * len(held_out) and shared >= min(2, len(held_out)):
        return evidence
    reading.report.figures.append(evidence)
    return None


NO_BATCH_FAULTS = [
    Fault(
        "empty",
        "03",
        _empty,
        "Check the split, any filter, and drop_last=True with fewer rows than batch_size.",
        "Check the split, any filter or skip, and drop_remainder=True with too few rows.",
    ),
    Fault(
        "unbatched",
        "03",
        _unbatched,
        "Wrap the dataset in a DataLoader with a batch_size and a padding collator.",
        "Add .padded_batch(n) to the pipeline.",
    ),
]
PASS_FAULTS = [
    Fault(
        "one-shot",
        "07",
        _one_shot,
        "Keep the DataLoader itself, not iter(loader), or make a new generator for each epoch.",
        "Give from_generator a function that makes a new generator each time it is called.",
    ),
    Fault(
        "repeated-examples",
        "12",
        _repeated_examples,
        "Split an IterableDataset between workers with get_worker_info. Repeating the data on "
        "purpose, as .repeat(n) does, is harmless.",
        "Look for data that was joined or interleaved twice. If it comes from .repeat(n), it is "
        "harmless.",
    ),
    Fault(
        "split-leak",
        "03",
        _split_leak,
        "Remove duplicates, split once, and only then shuffle or oversample.",
        "Split once, before any .shuffle(n): take and skip after it make a new split each pass.",
    ),
]
