import json
import multiprocessing
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from batchlab import Batches, MaskedLMBatches, to_dataloader
from batchlab.batching.plan import ByCount
from support import (
    ORDERS,
    RELEASED_SHAPES,
    SHAPES,
    flat,
    numbered,
    plain,
    random_lengths,
    seeded,
    some_lengths,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ROWS = numbered(random_lengths(41))
TEXT = [str(number) for number in range(200)]


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
@seeded
@given(lengths=some_lengths, world_size=st.integers(2, 6))
def test_ranks_share_the_rows(order, shape, lengths, world_size):
    assume(len(lengths) >= world_size)
    rows, options = numbered(lengths), {"order": order, "world_size": world_size, **shape}
    ranks = [Batches(rows, pad_id=0, rank=rank, **options) for rank in range(world_size)]
    for _ in range(2):
        epochs = [list(rank) for rank in ranks]
        seen = [row for epoch in epochs for row in flat(epoch)]
        assert [len(epoch) for epoch in epochs] == [len(rank) for rank in ranks]
        assert all(epochs) and len(set(seen)) == len(seen) == len(lengths) - ranks[0].left_over
        for batch in (batch for epoch in epochs for batch in epoch):
            assert 0 < batch["input_ids"].size <= shape.get("max_tokens", 999)
            assert len(batch["input_ids"]) <= shape.get("batch_size", 999)
        if order == "sequential":
            assert len(seen) == len(lengths)
        else:
            assert len({len(epoch) for epoch in epochs}) == 1
            assert "layout" in shape or ranks[0].left_over < world_size


@pytest.mark.parametrize("order", ["shuffled", "bucketed"])
def test_the_rows_left_over_change(order):
    options = {"pad_id": 0, "batch_size": 4, "order": order, "world_size": 3}
    ranks = [Batches(ROWS, rank=rank, **options) for rank in range(3)]
    left = [frozenset(range(41)) - {r for rank in ranks for r in flat(rank)} for _ in range(4)]
    assert {len(rows) for rows in left} == {2} and len(set(left)) == 4


@pytest.mark.parametrize(("order", "windows"), [("shuffled", 48), ("sequential", 50)])
def test_ranks_share_masked_windows(tokenizer, order, windows):
    options = {"batch_size": 4, "length": 6, "order": order, "world_size": 3}
    ranks = [list(MaskedLMBatches(TEXT, tokenizer, rank=rank, **options)) for rank in range(3)]
    batches = [batch for rank in ranks for batch in rank]
    tokens = [
        t for b in batches for t in (b["input_ids"] * (b["labels"] < 0) + b["labels"].clip(0)).flat
    ]
    assert len(set(tokens)) - 2 == 4 * windows == 4 * sum(len(b["labels"]) for b in batches)
    assert order == "sequential" or len({len(rank) for rank in ranks}) == 1


@pytest.fixture(params=["buckets", "masks"])
def make(request, tokenizer):
    if request.param == "masks":
        return lambda: MaskedLMBatches(TEXT, tokenizer, batch_size=4, length=6)
    return lambda: Batches(ROWS, pad_id=0, max_tokens=48, order="bucketed")


@pytest.mark.parametrize(
    ("workers", "start", "persistent"),
    [(0, None, False)]
    + [(n, "fork", p) for n in (1, 3) for p in (False, True)]
    + [(1, "spawn", False), (3, "spawn", True)],
)
@pytest.mark.slow
def test_workers_change_nothing(make, workers, start, persistent):
    if start == "fork" and "fork" not in multiprocessing.get_all_start_methods():
        pytest.skip("this system cannot fork")
    options = {"multiprocessing_context": start, "persistent_workers": persistent}
    batches, loader = make(), to_dataloader(make(), num_workers=workers, **options)
    first, second = plain(loader), plain(loader)
    assert first != second and [first, second] == [plain(batches), plain(batches)]


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
@seeded
@given(
    lengths=some_lengths, stop=st.integers(0, 12), rank=st.integers(0, 1), epoch=st.integers(0, 3)
)
def test_resuming_goes_on_with_the_very_next_batch(order, shape, lengths, stop, rank, epoch):
    rows, options = numbered([3, *lengths]), {"order": order, "rank": rank, "world_size": 2}
    original, resumed = (Batches(rows, pad_id=0, **options, **shape) for _ in range(2))
    original.set_epoch(epoch)
    running = iter(original)
    list(islice(running, stop))
    resumed.load_state_dict(json.loads(json.dumps(original.state_dict())))
    assert resumed.state_dict() == original.state_dict()
    assert plain(resumed) == (plain(running) or plain(original))
    assert plain(resumed) == plain(original)


@pytest.mark.parametrize("stateful", [False, True])
@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
@pytest.mark.slow
def test_a_loader_counts_what_was_consumed(make, stateful, workers, persistent):
    reference = make()
    expected, steps = [batch for _ in range(4) for batch in plain(reference)], len(reference)
    options = {"stateful": stateful, "num_workers": workers, "persistent_workers": persistent}
    loader = to_dataloader(make(), **options)
    states = [(0, loader.state_dict())]
    for epoch in range(2):
        for step, _ in enumerate(loader, 1):
            if step in (3, steps):
                states.append((epoch * steps + step, loader.state_dict()))
        states.append(((epoch + 1) * steps, loader.state_dict()))
    for done, state in states:
        resumed = to_dataloader(make(), **options)
        resumed.load_state_dict(state)
        rest = plain(resumed) + plain(resumed)
        assert len(rest) >= steps and rest == expected[done : done + len(rest)], done


def test_resuming_builds_no_earlier_batch_and_obeys_set_epoch(monkeypatch):
    batches = Batches(ROWS, pad_id=0, batch_size=4)
    state = batches.state_dict() | {"epoch": 2, "step": 9}
    monkeypatch.setattr(batches, "build", lambda plans: ((x.epoch, x.number) for x in plans))
    for epoch, expected in [(2, [(2, 9), (2, 10)]), (5, [(5, n) for n in range(11)])]:
        batches.load_state_dict(state)
        batches.set_epoch(epoch)
        assert list(batches) == expected


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (ROWS, {"seed": 1}, "seed was 0 and is now 1"),
        (ROWS, {"world_size": 2}, "world_size was 1 and is now 2"),
        (ROWS, {"order": "bucketed"}, "order was 'shuffled'"),
        (ROWS.select(range(40)), {}, "rows was 41 and is now 40"),
        (ROWS.map(lambda row: {"label": 0}), {}, "data was"),
    ],
)
def test_a_state_from_other_batches_is_refused(rows, options, message):
    state = Batches(ROWS, pad_id=0, batch_size=4).state_dict()
    with pytest.raises(ValueError, match=message):
        Batches(rows, pad_id=0, batch_size=4, **options).load_state_dict(state)


@pytest.mark.parametrize(
    "change",
    [{"step": -1}, {"step": 99}, {"epoch": "1"}, {"format": None}, {"made_with": 3}],
    ids=str,
)
def test_a_damaged_state_is_refused(change):
    batches = Batches(ROWS, pad_id=0, batch_size=4)
    with pytest.raises(ValueError, match="damaged"):
        batches.load_state_dict(batches.state_dict() | change)
    with pytest.raises(ValueError, match="format 2.*Upgrade"):
        batches.load_state_dict(batches.state_dict() | {"format": 2})


def stored_sources(tokenizer):
    for order in ORDERS:
        for shape in RELEASED_SHAPES:
            yield Batches(ROWS, pad_id=0, order=order, seed=5, rank=1, world_size=2, **shape)
    yield MaskedLMBatches(TEXT, tokenizer, batch_size=2, length=9, seed=5)


def test_states_stored_in_format_1_resume_with_the_same_batches(tokenizer):
    """The stored file must never change: it stands for what users have on their disks."""
    lines = (
        (Path(__file__).parents[1] / "stored" / "loader_states_1.jsonl").read_text().splitlines()
    )
    for source, stored in zip(stored_sources(tokenizer), map(json.loads, lines), strict=True):
        source.load_state_dict(stored["state"])
        assert [batch["labels"].tolist() for _ in range(2) for batch in source] == stored["labels"]


def test_the_order_of_a_large_dataset_is_fixed_too():
    rows = ByCount(np.ones(300_000, dtype=int), 8, "shuffled", 0, 1).plan(0).rows
    assert rows[:4].tolist() == [35568, 179642, 150923, 202527] and len(np.unique(rows)) == 300_000
