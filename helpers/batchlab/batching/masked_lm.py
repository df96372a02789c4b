"""`MaskedLMBatches`: windows of running text, masked afresh in every epoch."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice, pairwise
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from batchlab.arguments import one_of, whole_number
from batchlab.batch.arrays import Batch
from batchlab.batching.cursor import Cursor
from batchlab.batching.masking import choose_targets, corrupt
from batchlab.batching.plan import BatchPlan, ByCount
from batchlab.batching.randomness import Purpose, bits

TOKENS_AT_ONCE = 1 << 15


class MaskedLMBatches:
    """Joins `texts` into one stream and cuts it into rows of `length`, special tokens included.

    The tokens that do not fill a window lie somewhere else in each epoch. For a held-out loss,
    use `order="sequential"` and call `set_epoch(0)` before each pass: the masks then stay put.
    """

    task = "masked_lm"

    def __init__(
        self,
        texts: str | Iterable[str],
        tokenizer: Any,
        *,
        batch_size: int,
        length: int,
        seed: int = 0,
        order: str = "shuffled",
        mask_probability: float = 0.15,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        self.batch_size = whole_number("batch_size", batch_size, 1)
        self.length = whole_number("length", length, 3)
        self.order = one_of("order", order, ("sequential", "shuffled"))
        if not 0 < mask_probability <= 1:
            raise ValueError(f"mask_probability is {mask_probability}. Give a share, such as 0.15.")
        self.mask_probability = float(mask_probability)
        self._cls, self._sep, self._mask = (_id_of(tokenizer, t) for t in ("cls", "sep", "mask"))
        self._stream = _token_stream(texts, tokenizer)
        windows, self._spare = divmod(len(self._stream), self.length - 2)
        if not windows:
            raise ValueError(
                f"The text has {len(self._stream)} tokens, too short for one window: length="
                f"{length} takes {length - 2}. Give more text or a smaller length."
            )
        self._is_ordinary = np.ones(len(tokenizer), dtype=bool)
        self._is_ordinary[tokenizer.all_special_ids] = False
        self._ordinary_ids = np.flatnonzero(self._is_ordinary)
        if not self._is_ordinary[self._stream].any():
            raise ValueError(
                "The text has only special and unknown tokens, so nothing can be a target. "
                "Use a tokenizer that knows its language."
            )
        self.cursor = Cursor(windows, seed, rank, world_size, self._identity)
        self.seed, self.rank, self.world_size = self.cursor.seed, rank, world_size
        sizes = np.ones(windows, dtype=np.uint8)
        self.cursor.planner = ByCount(sizes, self.batch_size, order, self.seed, world_size)

    def __len__(self) -> int:
        return len(self.cursor)

    def __iter__(self) -> Iterator[Batch]:
        return self.cursor.run(self.build)

    def set_epoch(self, epoch: int) -> None:
        self.cursor.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        return self.cursor.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.cursor.load_state_dict(state)

    @property
    def left_over(self) -> int:
        return self.cursor.left_over

    def build(self, plans: Iterable[BatchPlan]) -> Iterator[Batch]:
        """NumPy's cost for each call outweighs a small batch, so several are masked at once."""
        plans, count = iter(plans), max(1, TOKENS_AT_ONCE // (self.batch_size * self.length))
        while together := list(islice(plans, count)):
            yield from self._build_together(together)

    def _window_starts(self, plans: list[BatchPlan]) -> np.ndarray:
        """The spare tokens form a gap between two windows, and the gap moves with the epoch."""
        windows = np.concatenate([plan.rows for plan in plans]).astype(np.int64)
        places = self.cursor.rows + 1
        gap = (places - 1 - plans[0].epoch * _stride(places)) % places
        return windows * (self.length - 2) + self._spare * (windows >= gap)

    def _build_together(self, plans: list[BatchPlan]) -> Iterator[Batch]:
        bounds = np.cumsum([0, *(len(plan.rows) for plan in plans)])
        ids = np.empty((bounds[-1], self.length), dtype=np.int64)
        windows = sliding_window_view(self._stream, self.length - 2)
        ids[:, 0], ids[:, -1] = self._cls, self._sep
        starts = self._window_starts(plans)
        ids[:, 1:-1] = windows[starts]
        eligible = self._is_ordinary.take(ids)
        barren = ~np.logical_or.reduceat(eligible.ravel(), bounds[:-1] * self.length)
        for row in bounds[:-1][barren]:  # all its tokens are special: slide one window to a word
            words = np.flatnonzero(self._is_ordinary[self._stream])
            nearest = words[np.abs(words - starts[row]).argmin()]
            ids[row, 1:-1] = windows[min(nearest, len(windows) - 1)]
            eligible[row] = self._is_ordinary[ids[row]]
        # One draw a token: one half of it chooses the token, and the other decides its fate.
        lots, fates = self._draws(plans).astype("<u8", copy=False).view("<u4").reshape(-1, 2).T
        firsts = bounds[:-1] * self.length
        targets = choose_targets(lots, eligible.ravel(), self.mask_probability, firsts)
        labels = corrupt(ids, targets, fates[targets], self._mask, self._ordinary_ids)
        mask = np.ones_like(ids)
        for start, stop in pairwise(bounds.tolist()):
            rows = slice(start, stop)
            yield {"input_ids": ids[rows], "attention_mask": mask[rows], "labels": labels[rows]}

    def _draws(self, plans: list[BatchPlan]) -> np.ndarray:
        """A batch has its own stretch of the epoch's stream, whichever process builds it."""
        random, position, draws = bits(self.seed, plans[0].epoch, Purpose.MASKS), 0, []
        for plan in plans:
            start = plan.number * self.batch_size * self.length
            if start != position:
                random.advance(start - position)
            draws.append(random.random_raw(len(plan.rows) * self.length))
            position = start + len(draws[-1])
        return np.concatenate(draws)

    def _identity(self) -> tuple[dict[str, Any], list[np.ndarray]]:
        names = ("batch_size", "length", "order", "mask_probability")
        contents = [self._stream, self._ordinary_ids, np.array([self._cls, self._sep, self._mask])]
        return {name: getattr(self, name) for name in names}, contents


def _stride(places: int) -> int:
    """A long step that visits every place before it repeats one, as it shares no factor with them.

    Among 8 places it is 5, and the gap goes 7, 2, 5, 0, 3, 6, 1, 4.
    """
    return next(s for s in range(places * 5 // 8, 2 * places) if np.gcd(s, places) == 1)


def _id_of(tokenizer: Any, token: str) -> int:
    number = getattr(tokenizer, f"{token}_token_id", None)
    if number is None:
        raise ValueError(f"This tokenizer has no {token} token. Use a masked LM's, such as BERT's.")
    return number


def _token_stream(texts: str | Iterable[str], tokenizer: Any) -> np.ndarray:
    numbered = enumerate([texts] if isinstance(texts, str) else texts)
    pieces = [np.empty(0, dtype=np.int32)]
    while chunk := dict(islice(numbered, 1000)):
        for row, text in chunk.items():
            if not isinstance(text, str):
                raise ValueError(
                    f"Text {row} is of type {type(text).__name__}, not a string. "
                    "Give a column of texts, such as dataset['text'], with none missing."
                )
        rows = tokenizer(list(chunk.values()), add_special_tokens=False, verbose=False)
        pieces.append(np.fromiter(chain.from_iterable(rows["input_ids"]), dtype=np.int32))
    return np.concatenate(pieces)
