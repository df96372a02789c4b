"""The faults that show in the cells of one batch."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from batchlab.auditing.expectations import Expectations
from batchlab.auditing.packing_faults import parted_by_positions
from batchlab.auditing.report import Fault
from batchlab.auditing.summary import Reading
from batchlab.batch.sequences import decoder_side
from batchlab.batch.view import View


@dataclass(frozen=True)
class Cells:
    """Finds a fault by the cells that `where` marks in each view."""

    where: Callable[[View], np.ndarray]
    evidence: str

    def measure(self, view: View, _: Expectations) -> int:
        return int(self.where(view).sum())

    def __call__(self, reading: Reading) -> str | None:
        counts = np.array([batch.measures[self] for batch in reading.batches])
        if not counts.any():
            return None
        in_one_pass = counts[: len(reading.first.batches)].sum() or counts.sum()
        found = self.evidence.format(f"{in_one_pass:,}")
        return f"{found}. Batch {np.flatnonzero(counts)[0]} is the first to show it."


def _padding_waste(reading: Reading) -> str | None:
    batches = reading.batches
    waste = sum(batch.beyond_longest for batch in batches) / sum(batch.cells for batch in batches)
    evidence = f"{waste:.0%} of the cells lie beyond their batch's longest row."
    return evidence if waste > 0.25 else None


def _unmasked_padding(view: View) -> np.ndarray:
    # Padding that follows the last example of a decoder's row is out of every token's sight.
    out_of_sight = parted_by_positions(view) and view.real[:, 0].all()
    return ~view.real & ("attention_mask" not in view.arrays and not out_of_sight)


def _labelled_padding(view: View) -> np.ndarray:
    side = decoder_side(view) or view
    return side.labelled & ~side.real


def _special_targets(view: View) -> np.ndarray:
    special = np.isin(view.text_ids, list(view.tokens.all - {view.tokens.unknown}))
    return view.scored & special & (view.task.masks_tokens)


def _label_range(reading: Reading) -> str | None:
    labels = np.unique(np.concatenate([batch.labels for batch in reading.batches]))
    if not np.isfinite(labels).all():
        return "Some labels are NaN or infinite, and so is the loss of their batches."
    labels = labels.astype(int)
    choices = max(batch.choices for batch in reading.batches)
    count = choices if choices > 1 else reading.num_labels
    if reading.task.predicts_tokens:  # The labels are tokens.
        count = reading.expected.vocabulary[0] if reading.expected.vocabulary else None
    outside = labels[(labels < 0) | (labels >= (count or np.inf))]
    if len(outside):
        allowed = f"0 to {count - 1}" if count else "0 upwards"
        listed = ", ".join(map(str, outside[:8])) + " and more" * (len(outside) > 8)
        return f"Labels must run from {allowed}, and these occur: {listed}."
    if count is None and len(labels):
        reading.skip("label-range, which needs num_labels")
    return None


CELL_FAULTS = [
    Fault(
        "padding-waste",
        "02",
        _padding_waste,
        "Tokenize without padding, and pad each batch with DataCollatorWithPadding.",
        "Tokenize without padding, and use .padded_batch(n) without padded_shapes.",
        severity="slow",
    ),
    Fault(
        "missing-mask",
        "01",
        Cells(
            _unmasked_padding,
            "{} cells are padding, and there is no attention mask",
        ),
        "Keep the attention_mask column, and call model(**batch).",
        "Keep the tokenizer's attention mask in the features, as padding_mask.",
    ),
    Fault(
        "wrong-mask",
        "01",
        Cells(lambda view: view.wrongly_masked, "The mask disagrees with the padding on {} cells"),
        "Pad the ids with the tokenizer's pad id and the mask with 0, as tokenizer.pad does.",
        "Make the mask before padded_batch, and pad the mask with 0 and the ids with the pad id.",
    ),
    Fault(
        "labels-on-padding",
        "08",
        Cells(
            _labelled_padding,
            "{} cells of padding have a label that the loss would count",
        ),
        "Pad the labels with -100, as DataCollatorForTokenClassification and "
        "DataCollatorForSeq2Seq do.",
        "Give padding a sample weight of 0, with the reduction mean_with_sample_weight.",
        task_lessons=(("causal_lm", "16"), ("seq2seq", "19")),
    ),
    Fault(
        "special-targets",
        "07",
        Cells(_special_targets, "{} masked-LM targets are special tokens"),
        "Leave special tokens out when choosing targets, as DataCollatorForLanguageModeling does.",
        "Leave special tokens out of mask_positions, and give its padding a weight of 0.",
    ),
    Fault(
        "label-range",
        "05",
        _label_range,
        "Number the labels from 0, and set num_labels from the data. GLUE's test labels are -1. "
        "Remove rows that have no label; only -100 is ignored.",
        "Number the labels from 0, and set num_classes from the data. GLUE's test labels are -1.",
    ),
]
