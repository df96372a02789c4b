"""`audit`: read a pipeline's batches, and report the faults that raise no error."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from batchlab.arguments import one_of, whole_number
from batchlab.auditing.cell_faults import CELL_FAULTS
from batchlab.auditing.expectations import Expectations
from batchlab.auditing.model_faults import MODEL_FAULTS
from batchlab.auditing.order_faults import ORDER_FAULTS
from batchlab.auditing.packing_faults import PACKING_FAULTS
from batchlab.auditing.pass_faults import NO_BATCH_FAULTS, PASS_FAULTS
from batchlab.auditing.reading import Reader
from batchlab.auditing.report import Report
from batchlab.auditing.summary import Pass, Reading
from batchlab.auditing.target_faults import TARGET_FAULTS
from batchlab.auditing.token_faults import FATAL_FAULTS, TOKEN_FAULTS
from batchlab.auditing.untouched import untouched
from batchlab.frameworks.adapters import source_of
from batchlab.frameworks.keras_forward import is_keras
from batchlab.models.traits import traits_of
from batchlab.tasks import UNKNOWN, task_named

BATCH_FAULTS = [
    *FATAL_FAULTS,
    *TOKEN_FAULTS,
    *CELL_FAULTS,
    *PACKING_FAULTS,
    *TARGET_FAULTS,
    *MODEL_FAULTS,
    *ORDER_FAULTS,
    *PASS_FAULTS,
]
FAULTS = {fault.code: fault for fault in (*NO_BATCH_FAULTS, *BATCH_FAULTS)}
FATAL = {fault.code for fault in FATAL_FAULTS}


def audit(
    batches: Any,
    tokenizer: Any,
    *,
    model: Any = None,
    task: str | None = None,
    validation: Any = None,
    num_labels: int | None = None,
    label_names: Sequence[str] | None = None,
    training: bool = True,
    ignore: Collection[str] = (),
    max_examples: int = 10_000,
) -> Report:
    """Read up to two passes of `max_examples` from any iterable of batches, or function giving one.

    A few batches go through `model`, and then each example alone. `validation` is checked for rows
    that training has too. With `training=False`, neither the order nor fixed masks are judged.
    `label_names` gives `num_labels`, and shows which tags begin an entity.
    `report.codes` is the set of faults found, apart from those in `ignore`.
    """
    ignored = [
        one_of("A code", x, FAULTS) for x in ([ignore] if isinstance(ignore, str) else ignore)
    ]
    record = task_named(task)
    of_source = task_named(getattr(source_of(batches), "task", None))
    # A few batches cannot show these tasks. The others are inferred, with the help of num_labels.
    if of_source.prompts or of_source.has_decoder_labels or of_source.label == "multi-hot":
        record = record or of_source
    if model is not None and not is_keras(model):
        traits = traits_of(model)
        traits.require_weights()
        record = record or (traits.tasks[0] if len(traits.tasks) == 1 else UNKNOWN)
        num_labels = traits.num_labels if num_labels is None else num_labels
    if label_names is not None:
        if isinstance(label_names, str) or not all(isinstance(x, str) for x in label_names):
            raise ValueError(
                "label_names is not a list of names. Give one for each label, in order."
            )
        label_names = list(label_names)
        num_labels = len(label_names) if num_labels is None else num_labels
    if num_labels is not None:
        whole_number("num_labels", num_labels, 1)
    limit = whole_number("max_examples", max_examples, 1)
    expected = Expectations(tokenizer, model, label_names)
    reader = Reader(expected, record, num_labels, limit)
    wanted = [fault.find for fault in BATCH_FAULTS if fault.code not in ignored]
    checks = [find for find in wanted if hasattr(find, "measure")]
    training = training and not record.prompts
    with untouched(batches) as training_copy, untouched(validation) as validation_copy:
        first, second = reader.two_passes(training_copy, checks)
        held_out = None if validation is None else reader.one_pass(validation_copy)
        report = Report(first.framework, f"Read {first.describe()}, then {second.describe()}.")
        reading = Reading(
            first, second, held_out, training, reader.task, num_labels, expected, report
        )
        for fault in BATCH_FAULTS if first.batches else NO_BATCH_FAULTS:
            if fault.code in ignored:
                reading.skip(f"{fault.code}, as it is in ignore")
            elif model is not None and fault in MODEL_FAULTS and report.codes & FATAL:
                reading.skip(f"{fault.code}, as the model cannot run these batches")
            elif evidence := fault.find(reading):
                report.add(fault, evidence, reader.task.name)
    if first.batches:
        report.figures += _figures(first)
    else:
        reading.skip("everything else, as there is no batch to look at")
    return report


def _figures(first: Pass) -> list[str]:
    lengths = np.concatenate([batch.lengths for batch in first.batches])
    cells = sum(batch.cells for batch in first.batches)
    size = max(1, round(len(lengths) / len(first.batches)))
    bucketed = np.sort(lengths)[::-1][::size].repeat(size)[: len(lengths)].sum()
    lines = [f"{lengths.sum() / cells:.0%} of the cells are real tokens."]
    if not any(batch.packed or batch.choices > 1 for batch in first.batches):
        lines[0] += f" Bucketing would save up to {max(0, 1 - bucketed / cells):.0%} of the cells."
    if first.finite:
        lines.append(f"{len(lengths) - len(set(first.keys)):,} examples duplicate an earlier one.")
    return lines
