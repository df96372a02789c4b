"""The faults that show in the cells of one batch."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from batchlab.auditing.report import Fault
from batchlab.auditing.summary import Reading
from batchlab.batch.view import View


@dataclass(frozen=True)
class Cells:
    """Finds a fault by the cells that `where` marks in each view."""

    where: Callable[[View], np.ndarray]
    evidence: str

    def __call__(self, reading: Reading) -> str | None:
        counts = np.array([batch.faulty_cells[self.where] for batch in reading.batches])
        if not counts.any():
            return None
        found = self.evidence.format(f"{counts.sum():,}")
        return f"{found}. Batch {np.flatnonzero(counts)[0]} is the first to show it."


def _padding_waste(reading: Reading) -> str | None:
    batches = reading.batches
    waste = sum(batch.beyond_longest for batch in batches) / sum(batch.cells for batch in batches)
    evidence = f"{waste:.0%} of the cells lie beyond their batch's longest row."
    return evidence if waste > 0.25 else None


def _special_targets(view: View) -> np.ndarray:
    special = np.isin(view.text_ids, list(view.tokens.all - {view.tokens.unknown}))
    return view.scored & special & (view.task == "masked_lm")


def _label_range(reading: Reading) -> str | None:
    labels = np.unique(np.concatenate([batch.labels for batch in reading.batches]))
    choices = max(batch.choices for batch in reading.batches)
    count = choices if choices > 1 else reading.num_labels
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
            lambda view: ~view.real & ("attention_mask" not in view.arrays),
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
            lambda view: view.labelled & ~view.real,
            "{} cells of padding have a label that the loss would count",
        ),
        "Pad the labels with -100, as DataCollatorForTokenClassification does.",
        "Give padding a sample weight of 0, with the reduction mean_with_sample_weight.",
    ),
    Fault(
        "special-targets",
        "07",
        Cells(_special_targets, "{} masked-LM targets are special tokens"),
        "Leave special tokens out when choosing targets, as DataCollatorForLanguageModeling does.",
        "Leave special tokens out of mask_positions, and give its padding a weight of 0.",
    ),
    Fault(
        "packing-leak",
        "11",
        Cells(
            lambda view: view.sees_others, "{} tokens can attend to another example in their row"
        ),
        "Pass a 4-D additive mask: 0 within an example and the lowest float across examples. "
        "A decoder's must block later tokens too.",
        "keras-hub's BERT takes no mask for pairs of tokens. Use buckets instead of packing.",
    ),
    Fault(
        "label-range",
        "05",
        _label_range,
        "Number the labels from 0, and set num_labels from the data. GLUE's test labels are -1.",
        "Number the labels from 0, and set num_classes from the data. GLUE's test labels are -1.",
    ),
]
CELL_CHECKS = [fault.find.where for fault in CELL_FAULTS if isinstance(fault.find, Cells)]
