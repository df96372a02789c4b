"""The stored form of a place in an epoch. Users keep these, so a change needs a new FORMAT."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

FORMAT = 1
Item = TypeVar("Item")


@dataclass
class Position:
    """`step` batches of `epoch` have been consumed."""

    epoch: int
    step: int = 0

    def counting(self, items: Iterable[Item]) -> Iterator[Item]:
        for item in items:
            self.step += 1
            yield item


def write_state(position: Position, identity: Mapping[str, Any]) -> dict[str, Any]:
    place = {"epoch": position.epoch, "step": position.step}
    return {"format": FORMAT, **place, "made_with": dict(identity)}


def read_state(state: Any, identity: Mapping[str, Any], steps: int) -> Position:
    if not isinstance(state, Mapping):
        raise _damaged(f"it is a {type(state).__name__}, not a dict")
    for key in ("format", "epoch", "step"):
        if type(state.get(key)) is not int or state[key] < 0:
            raise _damaged(f"its {key!r} is {state.get(key)!r}")
        if state["format"] != FORMAT:
            raise ValueError(
                f"This state has format {state['format']}, and this batchlab reads format "
                f"{FORMAT}. Upgrade batchlab to the release that saved it."
            )
    stored = state.get("made_with")
    if not isinstance(stored, Mapping):
        raise _damaged(f"its 'made_with' is {stored!r}")
    differences = [
        f"{key} was {stored.get(key)!r} and is now {identity.get(key)!r}"
        for key in {**identity, **stored}
        if stored.get(key) != identity.get(key)
    ]
    if differences:
        raise ValueError(
            f"This state was saved from other batches: {'; '.join(differences)}. "
            "Use the same data and settings, or start a new epoch with set_epoch."
        )
    if state["step"] > steps:
        raise _damaged(f"it stands at step {state['step']} of an epoch of {steps}")
    return Position(state["epoch"], state["step"])


def _damaged(cause: str) -> ValueError:
    return ValueError(
        f"This state is damaged: {cause}. Load what state_dict returned, unchanged, "
        "or go back to an earlier checkpoint."
    )
