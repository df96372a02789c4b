"""The checks that look at the cells of each batch."""

import numpy as np

from batchlab.auditing.report import Report
from batchlab.auditing.summary import Summary

_EVIDENCE = {
    "missing-mask": "{cells:,} cells are padding, and there is no attention mask",
    "wrong-mask": "The mask disagrees with the padding on {cells:,} cells",
    "labels-on-padding": "{cells:,} cells of padding have a label that the loss would count",
    "special-targets": "{cells:,} masked-LM targets are special tokens",
    "packing-leak": "{cells:,} tokens can attend to another example in their row",
}


def check_cells(report: Report, batches: list[Summary], num_labels: int | None) -> None:
    waste = sum(b.beyond_longest for b in batches) / sum(b.cells for b in batches)
    if waste > 0.25:
        report.add(
            "padding-waste", f"{waste:.0%} of the cells lie beyond their batch's longest row."
        )
    for code, evidence in _EVIDENCE.items():
        counts = np.array([batch.faults.get(code, 0) for batch in batches])
        if counts.any():
            first = np.flatnonzero(counts)[0]
            found = evidence.format(cells=counts.sum())
            report.add(code, f"{found}. Batch {first} is the first to show it.")
    if any(batch.boolean_blocks for batch in batches):
        report.unchecked.append("packing-leak under eager attention, where a boolean mask leaks")
    labels = np.unique(np.concatenate([batch.labels for batch in batches]))
    outside = labels[(labels < 0) | (labels >= (num_labels or np.inf))]
    if len(outside):
        allowed = f"0 to {num_labels - 1}" if num_labels else "0 upwards"
        listed = ", ".join(map(str, outside[:8])) + " and more" * (len(outside) > 8)
        report.add("label-range", f"Labels must run from {allowed}, and these occur: {listed}.")
    elif num_labels is None and len(labels):
        report.unchecked.append("label-range, which needs num_labels")
