"""`MaskedLMBatches`: windows of running text, masked afresh in every epoch."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice, pairwise
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from batchlab.arguments import one_of, whole_number
from batchlab.batch.arrays import Batch
from batchlab.batching.epochs import Epochs, Ticket
from batchlab.batching.masking import choose_targets, corrupt
from batchlab.batching.plan import ByCount, Plan
from batchlab.batching.randomness import Purpose, bits

TOKENS_AT_ONCE = 1 << 15


class MaskedLMBatches(Epochs):
    """Joins `texts` into one stream and cuts it into rows of `length`, [CLS] and [SEP] included.

    The tokens that do not fill a window lie somewhere else in each epoch. For a held-out loss,
    use `order="sequential"` and call `set_epoch(0)` before each pass: the masks then stay put.
    """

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
        super().__init__(windows, seed, rank, world_size)
        sizes = np.ones(windows, dtype=np.uint8)
        self._planner = ByCount(sizes, self.batch_size, order, self.seed, self.world_size)

    def _count(self) -> int:
        return self._planner.count

    def _plan(self, epoch: int) -> Plan:
        """Its rows are the places in the stream where the windows start."""
        plan = self._planner.plan(epoch)
        windows = plan.rows.astype(np.int64)
        # The spare tokens form a gap between two windows, and the gap moves with the epoch.
        gap = (self._rows - epoch * _stride(self._rows + 1)) % (self._rows + 1)
        return plan._replace(rows=windows * (self.length - 2) + self._spare * (windows >= gap))

    def _build(self, ticket: Ticket) -> Batch:
        return next(self._build_together([ticket]))

    def _build_all(self, tickets: Iterator[Ticket]) -> Iterator[Batch]:
        """NumPy's cost for each call outweighs a small batch, so several are masked at once."""
        count = max(1, TOKENS_AT_ONCE // (self.batch_size * self.length))
        while together := list(islice(tickets, count)):
            yield from self._build_together(together)

    def _build_together(self, tickets: list[Ticket]) -> Iterator[Batch]:
        bounds = np.cumsum([0, *(len(ticket.rows) for ticket in tickets)])
        ids = np.empty((bounds[-1], self.length), dtype=np.int64)
        windows = sliding_window_view(self._stream, self.length - 2)
        ids[:, 0], ids[:, -1] = self._cls, self._sep
        ids[:, 1:-1] = windows[np.concatenate([ticket.rows for ticket in tickets])]
        # One draw a token: one half of it chooses the token, and the other decides its fate.
        lots, fates = self._draws(tickets).astype("<u8", copy=False).view("<u4").reshape(-1, 2).T
        eligible = self._is_ordinary.take(ids.ravel())
        targets = choose_targets(lots, eligible, self.mask_probability, bounds[:-1] * self.length)
        labels = corrupt(ids, targets, fates[targets], self._mask, self._ordinary_ids)
        mask = np.ones_like(ids)
        for start, stop in pairwise(bounds.tolist()):
            rows = slice(start, stop)
            yield {"input_ids": ids[rows], "attention_mask": mask[rows], "labels": labels[rows]}

    def _draws(self, tickets: list[Ticket]) -> np.ndarray:
        """A batch has its own stretch of the epoch's stream, whichever process builds it."""
        random, position, draws = bits(self.seed, tickets[0].epoch, Purpose.MASKS), 0, []
        for ticket in tickets:
            start = ticket.number * self.batch_size * self.length
            if start != position:
                random.advance(start - position)
            draws.append(random.random_raw(len(ticket.rows) * self.length))
            position = start + len(draws[-1])
        return np.concatenate(draws)

    def _settings(self) -> dict[str, Any]:
        names = ("batch_size", "length", "order", "mask_probability")
        return {name: getattr(self, name) for name in names}

    def _contents(self) -> Iterable[np.ndarray]:
        return [self._stream, self._ordinary_ids, np.array([self._cls, self._sep, self._mask])]


def _stride(places: int) -> int:
    """A long step that visits every place before it repeats one."""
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
