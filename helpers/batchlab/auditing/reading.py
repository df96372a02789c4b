"""Taking passes over whatever the user has, and leaving it as it was."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from batchlab.auditing.summary import Summary, summarise
from batchlab.batch.arrays import as_arrays, is_masked_lm
from batchlab.batching.epochs import Epochs


@dataclass
class Pass:
    batches: list[Summary] = field(default_factory=list)
    framework: str = "torch"
    ended: bool = False
    finite: bool = False  # it ended, or its length says that it will
    remade: bool = False  # a function made it, perhaps from a fixed seed
    continues: bool = False  # it went on with the iterator of the pass before
    unbatched: tuple[int, ...] | None = None

    @property
    def keys(self) -> list[int]:
        return [key for batch in self.batches for key in batch.keys]

    def describe(self) -> str:
        if not self.batches:
            return "nothing"
        extent = "to the end" if self.ended else "up to the limit"
        return f"{len(self.keys):,} examples in {len(self.batches):,} batches ({extent})"


class Reader:
    def __init__(self, tokenizer: Any, limit: int) -> None:
        self.tokenizer, self.limit = tokenizer, limit
        self._last_iterator: Iterator[Any] | None = None

    def two_passes(self, source: Any) -> tuple[Pass, Pass]:
        first = self.one_pass(source)
        return first, self.one_pass(source, epoch=1) if first.batches else Pass()

    def one_pass(self, source: Any, epoch: int = 0) -> Pass:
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
        with _at_epoch(batches, epoch):
            self._read(batches, result)
        with contextlib.suppress(TypeError):  # how Python and tf.data say "no known length"
            result.finite = result.ended or len(batches) > 0  # type: ignore[arg-type]
        return result

    def _read(self, batches: Iterable[Any], result: Pass) -> None:
        examples, masked_lm = 0, False
        for batch in batches:
            arrays = as_arrays(batch)
            features = batch[0] if isinstance(batch, tuple | list) else batch
            if "token_ids" in features or "tensorflow" in str(type(features["input_ids"])):
                result.framework = "tensorflow"
            shape = arrays["input_ids"].shape
            if len(shape) == 1 and not result.batches:
                result.unbatched = shape
                return
            if len(shape) != 2 or 0 in shape:
                raise ValueError(
                    f"Batch {len(result.batches)} has token ids of shape {shape}, not (rows, "
                    "tokens). Batch exactly once, and squeeze any axis that return_tensors added."
                )
            masked_lm = masked_lm or is_masked_lm(arrays, self.tokenizer.mask_token_id)
            summary = summarise(arrays, self.tokenizer, masked_lm)
            examples += len(summary.keys)
            if examples > self.limit and result.batches:
                return
            result.batches.append(summary)
        result.ended = True


@contextlib.contextmanager
def _at_epoch(batches: Any, epoch: int) -> Iterator[None]:
    sampler, batch_sampler = (getattr(batches, name, None) for name in ("sampler", "batch_sampler"))
    parts: list[Any] = [batches, sampler, batch_sampler, getattr(batch_sampler, "sampler", None)]
    parts += [getattr(batches, "dataset", None), getattr(sampler, "batches", None)]
    with contextlib.ExitStack() as restoring:
        for part in parts:
            if isinstance(part, Epochs):
                restoring.enter_context(part._borrowed())
            elif hasattr(part, "set_epoch") and isinstance(getattr(part, "epoch", None), int):
                restoring.callback(part.set_epoch, part.epoch)
        for part in parts:
            if hasattr(part, "set_epoch"):
                part.set_epoch(epoch)
        yield
