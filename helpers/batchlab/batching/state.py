"""The state dict for resuming an epoch. Users store these, so any change needs a new FORMAT."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

FORMAT = 1


@dataclass
class Position:
    """`step` batches of `epoch` have been consumed."""

    epoch: int
    step: int = 0


def digest(columns: Iterable[np.ndarray]) -> str:
    """A hash of the data, to detect a state that was saved from other data."""
    total = hashlib.sha256()
    for values in columns:
        for start in range(0, len(values), 1 << 20):  # the same for any stored dtype
            total.update(values[start : start + (1 << 20)].astype("<f8").tobytes())
    return total.hexdigest()[:16]


def write_state(position: Position, identity: Mapping[str, Any]) -> dict[str, Any]:
    return {"format": FORMAT, **asdict(position), "made_with": dict(identity)}


def read_state(state: Any, identity: Mapping[str, Any], steps: int) -> Position:
    if not isinstance(state, Mapping):
        raise _damaged(f"it is a {type(state).__name__}, not a dict")
    state = _unwrap_torchdata(state)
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
        raise _damaged(f"it is at step {state['step']}, but an epoch has {steps} steps")
    return Position(state["epoch"], state["step"])


def _unwrap_torchdata(state: Mapping[str, Any]) -> Mapping[str, Any]:
    """Release 0.1's stateful loaders stored format 1 inside torchdata's state dict."""
    main = state["_snapshot"].get("_main_snapshot", {}) if "_snapshot" in state else state
    ours = main.get("_index_sampler_state")
    if not isinstance(ours, Mapping) or "step" not in ours:
        return state
    return {**ours, "step": ours["step"] + state.get("_steps_since_snapshot", 0)}


def _damaged(cause: str) -> ValueError:
    return ValueError(
        f"This state is damaged: {cause}. Load what state_dict returned, unchanged, "
        "or go back to an earlier checkpoint."
    )
