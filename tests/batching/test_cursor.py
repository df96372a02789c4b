"""Any mix of passes, stops, saves, loads and set_epoch, through each adapter, against lists."""

import json
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

import batchlab
from batchlab import Batches, to_dataloader, to_tf_dataset
from support import members, numbered, random_lengths, seeded

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ROWS, STEPS = numbered(random_lengths(14)), 4
ADAPTERS = {
    "plain": lambda batches: batches,
    "loader": to_dataloader,
    "stateful": lambda batches: to_dataloader(batches, stateful=True),
    "workers": lambda batches: to_dataloader(batches, num_workers=1),
    "persistent": lambda batches: to_dataloader(batches, num_workers=1, persistent_workers=True),
    "stateful, persistent": lambda batches: to_dataloader(
        batches, stateful=True, num_workers=2, persistent_workers=True
    ),
    "tf.data": to_tf_dataset,
}


def source(**options):
    return Batches(ROWS, **{"pad_id": 0, "batch_size": 4, **options})


@cache
def epoch(number):
    batches = source()
    batches.set_epoch(number)
    return members(batches)


def labels_of(batch):
    return (batch[1].numpy() if isinstance(batch, tuple) else batch["labels"]).tolist()


def machine_for(adapt, tokenizer):
    class Machine(RuleBasedStateMachine):
        """The model: `upcoming` is an (epoch, step), and each open pass a list of what is left."""

        def __init__(self):
            super().__init__()
            self.saved = []
            self.start_afresh()

        def start_afresh(self):
            self.batches = source()
            self.feed = adapt(self.batches)
            self.owner = self.feed if hasattr(self.feed, "state_dict") else self.batches
            self.upcoming, self.loaded, self.passes, self.latest = (0, 0), None, [], None

        def read(self, running, count):
            iterator, number, left = running
            for _ in range(count):
                batch = next(iterator, None)
                assert (batch and labels_of(batch)) == (left.pop(0) if left else None), number

        @rule(count=st.integers(1, STEPS + 1))
        def start_a_pass(self, count):
            number, step = self.upcoming
            self.latest = iter(self.feed), number, epoch(number)[step:]
            self.upcoming, self.loaded = (number + 1, 0), None
            self.passes = [*self.passes[-1:], self.latest]
            self.read(self.latest, count)

        @precondition(lambda self: self.passes)
        @rule(which=st.integers(0, 1), count=st.integers(1, STEPS))
        def go_on(self, which, count):
            self.read(self.passes[which % len(self.passes)], count)

        @rule()
        def stop(self):
            self.passes = []

        @rule(number=st.integers(0, 3))
        def set_epoch(self, number):
            self.owner.set_epoch(number)
            self.upcoming = self.loaded if self.loaded and self.loaded[0] == number else (number, 0)

        @rule()
        def save(self):
            under_way = self.latest and self.latest[2]
            place = (self.latest[1], STEPS - len(self.latest[2])) if under_way else self.upcoming
            self.saved.append((json.dumps(self.owner.state_dict()), place))

        @precondition(lambda self: self.saved)
        @rule(which=st.integers(0, 9), in_a_new_process=st.booleans())
        def load(self, which, in_a_new_process):
            if in_a_new_process:
                self.start_afresh()
            text, (number, step) = self.saved[which % len(self.saved)]
            self.owner.load_state_dict(state := json.loads(text))
            self.upcoming = (number, step) if step < STEPS else (number + 1, 0)
            self.loaded, self.latest = (state["epoch"], state["step"]), None

        @rule()
        def look(self):
            assert "14 examples in 4 batches" in batchlab.audit(self.feed, tokenizer).read

        def teardown(self):
            self.start_a_pass(STEPS + 1)
            # Left to the garbage collector, each worker would take 5 s to stop.
            self.feed = self.owner = self.passes = self.latest = None

    return Machine


@pytest.mark.parametrize("adapter", ADAPTERS)
@pytest.mark.slow
def test_any_history(adapter, tokenizer, request):
    if adapter == "tf.data":
        request.getfixturevalue("tf")
    runs = {"plain": 100, "loader": 60, "stateful": 60, "tf.data": 10}.get(adapter, 5)
    options = settings(seeded, max_examples=runs, stateful_step_count=14)
    run_state_machine_as_test(machine_for(ADAPTERS[adapter], tokenizer), settings=options)


@pytest.mark.parametrize("stateful", [False, True])
def test_two_passes_over_persistent_workers_run_side_by_side(stateful):
    loader = to_dataloader(source(), stateful=stateful, num_workers=1, persistent_workers=True)
    sides = zip(*zip(loader, loader, strict=True), strict=True)
    assert [members(side) for side in sides] == [epoch(0), epoch(1)]
    workers = loader._iterator._workers
    assert members(loader) == epoch(2) and loader._iterator._workers == workers


@pytest.mark.parametrize(("steps", "left"), [(2, [1, 0]), (3, [3, 2])])
def test_ranks_of_unequal_steps_resume_in_one_epoch(steps, left):
    options = {"order": "sequential", "world_size": 2, "batch_size": 1}
    saving, *ranks = (
        Batches(numbered([2] * 5), pad_id=0, rank=rank, **options) for rank in (0, 0, 1)
    )
    running = iter(saving)
    for _ in range(steps):
        next(running)
    for rank in ranks:
        rank.load_state_dict(saving.state_dict())
    assert [len(list(rank)) for rank in ranks] == left
    assert ranks[0].state_dict() == ranks[1].state_dict()


def test_keras_fits_on_from_the_middle_of_an_epoch(tf):
    import keras

    class Recording(keras.Model):
        def call(self, features):
            return features["token_ids"]

        def train_step(self, data):
            seen.append(labels_of(data))
            return {"steps": tf.constant(len(seen))}

    batches, seen, model = source(), [], Recording()
    batches.load_state_dict(batches.state_dict() | {"epoch": 1, "step": 3})
    model.compile(run_eagerly=True)
    model.fit(to_tf_dataset(batches), epochs=3, shuffle=False, verbose=0)
    assert seen == epoch(1)[3:] + epoch(2) + epoch(3)


def test_states_that_stateful_loaders_stored_in_torchdatas_form_resume():
    """The stored file must never change: it stands for what users have on their disks."""
    lines = (
        (Path(__file__).parents[1] / "stored" / "torchdata_states_1.jsonl").read_text().splitlines()
    )
    assert len(lines) == 15
    for stored in map(json.loads, lines):
        loader, done = to_dataloader(source(), stateful=True), stored["done"]
        loader.load_state_dict(stored["state"])
        assert members(loader) == epoch(done // STEPS)[done % STEPS :], stored
