"""What has been found out about a model, kept until the model changes or is freed."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary

T = TypeVar("T")

# Training sets these, and nothing that is remembered depends on them.
_UNIMPORTANT_SETTINGS = {"problem_type", "use_cache", "text_config", "vision_config"}
_MEMORIES: WeakKeyDictionary[Any, tuple[Any, dict[str, Any]]] = WeakKeyDictionary()


class remembered(Generic[T]):
    """A property that is computed once, and kept in the `memory` dict of its object."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, _class: type | None = None) -> T:
        name = self.compute.__qualname__
        if name not in instance.memory:
            instance.memory[name] = self.compute(instance)
        return instance.memory[name]


def memory_of(model: Any, configs: Sequence[Any]) -> dict[str, Any]:
    """It is emptied when the model's layers, dtype, device or settings change."""
    weight = next(model.parameters(), None)
    settings = [
        item
        for config in configs
        if config is not None
        for item in vars(config).items()
        if item[0] not in _UNIMPORTANT_SETTINGS
    ]
    state = (
        list(map(type, model.modules())),
        None if weight is None else (weight.dtype, weight.device),
        repr(settings),
    )
    if model not in _MEMORIES or _MEMORIES[model][0] != state:
        _MEMORIES[model] = state, {}
    return _MEMORIES[model][1]
