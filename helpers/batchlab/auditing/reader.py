"""Reading passes over any source of batches."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np

from batchlab.auditing.expectations import Expectations
from batchlab.auditing.reading import Pass
from batchlab.auditing.untouched import loader_parts
from batchlab.batch.arrays import as_arrays
from batchlab.batch.sequences import with_task
from batchlab.batch.special_tokens import special_tokens
from batchlab.batch.task_inference import recognize_text_labels, task_of_batches
from batchlab.batch.view import View, view_of
from batchlab.tasks import Task

BATCHES_FOR_THE_TASK, BATCHES_FOR_THE_MODEL = 16, 3


class Reader:
    """Unless `task` is given, the first batches decide it, once for every pass."""

    def __init__(
        self, expected: Expectations, task: Task, num_labels: int | None, max_examples: int
    ) -> None:
        self.expected, self.task = expected, task
        self.num_labels, self.max_examples = num_labels, max_examples
        self.tokens = special_tokens(expected.tokenizer)
        self._last_iterator: Iterator[Any] | None = None

    def read_pass(self, source: Any, epoch: int = 0) -> Pass:
        from_function = callable(source) and not isinstance(source, Iterable)
        batches = source() if from_function else source
        if isinstance(batches, Mapping | str) or not isinstance(batches, Iterable):
            raise ValueError(
                f"audit reads an iterable of batches, and this is a {type(batches).__name__}. "
                "Give a DataLoader, a tf.data.Dataset, Batches or a list; for one batch, [batch]."
            )
        result = Pass(from_function=from_function, continues=batches is self._last_iterator)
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
        self._store(chain(first, views), result)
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
            if arrays["input_ids"].ndim == 1 and number == 0:
                result.unbatched_shape = arrays["input_ids"].shape
                return
            yield view_of(arrays, self.tokens, self.task)
            rows += len(arrays["input_ids"])
            if rows > self.max_examples and number > 0:
                return
        result.ended = True

    def _store(self, views: Iterable[View], result: Pass) -> None:
        examples = 0
        for view in views:
            view = with_task(view, self.task)
            if (view.ids[:, :2] == self.tokens.opening).all(axis=1).any():
                # A doubled start token has its own code, and starts no second example.
                view = replace(view, tokens=self.tokens._replace(opening=None))
            hashes = _example_hashes(view)
            examples += len(hashes)
            if examples > self.max_examples and result.views:
                result.ended = False
                return
            result.views.append(_small_copy(view))
            result.batch_hashes.append(hashes)
            result.for_model.append(view)
            result.for_model.sort(key=_padding_and_packing, reverse=True)
            del result.for_model[BATCHES_FOR_THE_MODEL:]


def _padding_and_packing(view: View) -> float:
    """The more padding and neighbours an example has, the more a fault changes its output."""
    return len(view.lengths) / len(view.ids) + float(np.mean(~view.real))


def _example_hashes(view: View) -> list[int]:
    """Masked tokens are restored first. A multiple-choice question is one example."""
    rows = [ids.tobytes() for ids in view.by_example(view.text_ids.astype(np.int64))]
    return [hash(tuple(rows[n : n + view.choices])) for n in range(0, len(rows), view.choices)]


def _small_copy(view: View) -> View:
    """Keeps a few bytes for each token, and nothing of a large array such as a 4-D mask."""
    arrays = {name: _small_array(values) for name, values in view.arrays.items()}
    small = replace(view, arrays=arrays)
    # These cached properties need the whole mask, so they are computed while it is still there.
    vars(small).update(wrongly_masked=view.wrongly_masked, attends_to_others=view.attends_to_others)
    return small


def _small_array(values: np.ndarray) -> np.ndarray:
    if values.ndim > 2 and values.size:
        return np.empty((0,) * values.ndim, values.dtype)
    if values.dtype == np.int64 and np.abs(values).max(initial=0) < 2**31:
        return values.astype(np.int32)
    return values.copy()  # a tensor from a worker holds a file open for as long as it lives
