"""`audit`: read a pipeline's batches, and report the faults that raise no error."""

from typing import Any

from batchlab.arguments import whole_number
from batchlab.auditing.across_batches import check_order, check_overlap, figures
from batchlab.auditing.reading import Reader
from batchlab.auditing.report import Report
from batchlab.auditing.within_batches import check_cells


def audit(
    batches: Any,
    tokenizer: Any,
    *,
    validation: Any = None,
    num_labels: int | None = None,
    training: bool = True,
    max_examples: int = 10_000,
) -> Report:
    """Read up to two passes of `max_examples` from any iterable of batches, or function giving one.

    `validation` is checked for rows that training has too. With `training=False`, neither the
    order nor fixed masks are judged. `report.codes` is the set of faults found.
    """
    if num_labels is not None:
        whole_number("num_labels", num_labels, 1)
    reader = Reader(tokenizer, whole_number("max_examples", max_examples, 1))
    first, second = reader.two_passes(batches)
    report = Report(first.framework, f"Read {first.describe()}, then {second.describe()}.")
    if not first.batches:
        if first.unbatched:
            report.add("unbatched", f"The first element has token ids of shape {first.unbatched}.")
        else:
            report.add("empty", "The first pass gave no batch.")
        report.unchecked.append("everything else, as there is no batch to look at")
        return report
    if second.ended and (second.continues or not second.batches):
        report.add("one-shot", "The batches can be read once, and a new pass gives nothing.")
    check_cells(report, first.batches + second.batches, num_labels)
    check_order(report, first, second, training)
    check_overlap(
        report, first, second, None if validation is None else reader.one_pass(validation)
    )
    report.figures += figures(first)
    return report
