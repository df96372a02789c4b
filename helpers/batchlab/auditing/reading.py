"""Taking passes over whatever the user has."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from batchlab.auditing.expectations import Expectations
from batchlab.auditing.measuring import Measured
from batchlab.auditing.summary import Pass, summarise
from batchlab.auditing.untouched import loader_parts
from batchlab.batch.arrays import as_arrays
from batchlab.batch.sequences import with_task
from batchlab.batch.special_tokens import special_tokens
from batchlab.batch.task_inference import recognize_text_labels, task_of_batches
from batchlab.batch.view import View, view_of
from batchlab.tasks import Task

BATCHES_FOR_THE_TASK, BATCHES_KEPT = 16, 3


class Reader:
    """Unless `task` is given, the first batches decide it, once for every pass."""

    def __init__(
        self, expected: Expectations, task: Task, num_labels: int | None, limit: int
    ) -> None:
        self.expected, self.task, self.num_labels, self.limit = expected, task, num_labels, limit
        self.tokens = special_tokens(expected.tokenizer)
        self._last_iterator: Iterator[Any] | None = None

    def two_passes(self, source: Any, checks: Sequence[Any]) -> tuple[Pass, Pass]:
        first = self.one_pass(source, checks)
        again = [check for check in checks if not isinstance(check, Measured)]
        return first, self.one_pass(source, again, epoch=1) if first.batches else Pass()

    def one_pass(self, source: Any, checks: Sequence[Any] = (), epoch: int = 0) -> Pass:
        remade = callable(source) and not isinstance(source, Iterable)
        batches = source() if remade else source
        if isinstance(batches, Mapping | str) or not isinstance(batches, Iterable):
            raise ValueError(
                f"audit reads an iterable of batches, and this is a {type(batches).__name__}. "
                "Give a DataLoader, a tf.data.Dataset, Batches or a list; for one batch, [batch]."
            )
        result = Pass(remade=remade, continues=batches is self._last_iterator)
        self._last_iterator = batches if isinstance(batches, Iterator) else None
        if "tensorflow" in type(batches).__module__:
            result.framework = "tensorflow"
        for part in loader_parts(batches):
            if hasattr(part, "set_epoch"):
                part.set_epoch(epoch)
        views = self._views(batches, result)
        first = list(islice(views, BATCHES_FOR_THE_TASK))
        if first and not self.task:
            arrays = [view.arrays for view in first]
            task = task_of_batches(arrays, self.tokens, self.num_labels)
            self.task = recognize_text_labels(arrays, task, self.expected.end)
        self._read(chain(first, views), checks, result)
        with contextlib.suppress(TypeError):  # how Python and tf.data say "no known length"
            result.finite = result.ended or len(batches) > 0  # type: ignore[arg-type]
        return result

    def _views(self, batches: Iterable[Any], result: Pass) -> Iterator[View]:
        rows = 0
        for number, batch in enumerate(batches):
            arrays = as_arrays(batch)
            features = batch[0] if isinstance(batch, tuple | list) else batch
            ids = features.get("input_ids") if isinstance(features, Mapping) else features
            if ids is None or "tensorflow" in str(type(ids)):
                result.framework = "tensorflow"
            if arrays["input_ids"].ndim == 1 and not number:
                result.unbatched = arrays["input_ids"].shape
                return
            yield view_of(arrays, self.tokens, self.task)
            if (rows := rows + len(arrays["input_ids"])) > self.limit and number:
                return
        result.ended = True

    def _read(self, views: Iterable[View], checks: Sequence[Any], result: Pass) -> None:
        examples = 0
        for view in views:
            view = with_task(view, self.task)
            if (view.ids[:, :2] == self.tokens.opening).all(axis=1).any():
                # A doubled start token has its own code, and starts no second example.
                view = replace(view, tokens=self.tokens._replace(opening=None))
            summary = summarise(view, checks, self.expected)
            examples += len(summary.keys)
            if examples > self.limit and result.batches:
                result.ended = False
                return
            result.batches.append(summary)
            # The more padding and neighbours an example has, the more a fault shows.
            result.kept.append(view)
            result.kept.sort(
                key=lambda v: len(v.lengths) / len(v.ids) - v.real.mean(), reverse=True
            )
            del result.kept[BATCHES_KEPT:]
