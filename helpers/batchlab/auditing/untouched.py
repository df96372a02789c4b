"""Reading a pipeline so that training afterwards goes just as it would have gone."""

import contextlib
import copy
import functools
import inspect
import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from batchlab.batching.cursor import preview

# The tf.data stages that keep state between passes: which input holds it, and what makes it anew.
_TF_STATE = {
    "ShuffleDatasetV3": (4, "DummySeedGenerator"),
    "RandomDatasetV2": (2, "DummySeedGenerator"),
    "CacheDatasetV2": (2, "DummyMemoryCache"),
}
# Where a DataLoader keeps its persistent workers, and torchdata's the place in its pass.
_IDLE_LOADER = {"_iterator": None, "next_iter_state": None, "_initial_iter_for_state_dict": False}
SEARCH_DEPTH = 4


@contextlib.contextmanager
def untouched(source: Any) -> Iterator[Any]:
    """Yields what to read in place of `source`, and afterwards puts back what reading changed."""
    with preview(), contextlib.ExitStack() as restoring:
        for generator in {id(x): x for x in (*_global_generators(), *_reachable(source))}.values():
            _keep_random_state(generator, restoring)
        for part in loader_parts(source):
            _keep_attributes(part, restoring)
        tf = sys.modules.get("tensorflow")
        yield _fresh_copy(tf, source) if tf and isinstance(source, tf.data.Dataset) else source


def loader_parts(loader: Any) -> list[Any]:
    names = ("sampler", "batch_sampler", "dataset", "collate_fn", "base_dataloader")
    parts = [loader]
    for part in parts:  # which grows as it is read
        inner = (vars(part).get(name) for name in names) if hasattr(part, "__dict__") else ()
        parts += [x for x in inner if x is not None and not any(x is known for known in parts)]
    return parts


def _keep_attributes(part: Any, restoring: contextlib.ExitStack) -> None:
    """Counts of epochs, orders that are shuffled in place, and generators made on first use."""
    if not hasattr(part, "__dict__") or inspect.isroutine(part) or inspect.isclass(part):
        return
    attributes = vars(part)
    restoring.callback(attributes.update, dict(attributes))
    if hasattr(part, "set_epoch") and isinstance(getattr(part, "epoch", None), int):
        restoring.callback(part.set_epoch, part.epoch)  # datasets keeps it in shared memory
    is_sampler = hasattr(part, "__iter__") and not hasattr(part, "__getitem__")
    for name, value in attributes.items():
        if is_sampler and type(value) in (list, np.ndarray):
            attributes[name] = copy.copy(value)
    if hasattr(part, "persistent_workers"):
        attributes.update({name: idle for name, idle in _IDLE_LOADER.items() if name in attributes})


def _global_generators() -> list[Any]:
    torch = sys.modules.get("torch")
    if torch is None:
        return [random, np.random]
    return [random, np.random, torch.default_generator, *torch.cuda.default_generators]


def _reachable(value: Any, depth: int = SEARCH_DEPTH) -> Iterator[Any]:
    """`value`, and what it holds as attributes or, for a function, refers to."""
    yield value
    if not depth or inspect.ismodule(value) or inspect.isclass(value):
        return
    if inspect.isfunction(value):
        with contextlib.suppress(ValueError):  # a variable of its closure is not set yet
            found = inspect.getclosurevars(value)
            for inner in (*found.nonlocals.values(), *found.globals.values()):
                yield from _reachable(inner, depth - 1)
        return
    held = list(getattr(value, "__dict__", {}).values())
    if inspect.ismethod(value):
        held.append(value.__self__)
    if isinstance(value, functools.partial):
        held += [value.func, *value.args, *value.keywords.values()]
    for inner in held:
        yield from _reachable(inner, depth - 1)


def _keep_random_state(generator: Any, restoring: contextlib.ExitStack) -> None:
    torch = sys.modules.get("torch")
    if isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        restoring.callback(setattr, bits, "state", bits.state)
    elif generator is np.random or isinstance(generator, np.random.RandomState):
        restoring.callback(generator.set_state, generator.get_state(legacy=False))
    elif torch and isinstance(generator, torch.Generator):
        restoring.callback(generator.set_state, generator.get_state())
    elif generator is random or type(generator) is random.Random:
        restoring.callback(generator.setstate, generator.getstate())


def _fresh_copy(tf: Any, dataset: Any) -> Any:
    """A shuffle's state cannot be saved, so we read a copy of the graph with a state of its own."""
    data = tf.data.experimental
    try:
        stored = tf.raw_ops.DatasetToGraphV2(
            input_dataset=data.to_variant(dataset),
            external_state_policy=data.ExternalStatePolicy.IGNORE.value,
        )
    except tf.errors.OpError:  # as for a graph of over 2 GB
        return dataset
    graph = tf.compat.v1.GraphDef.FromString(stored.numpy())
    stateful = [node for node in graph.node if node.op in _TF_STATE]
    for node in stateful:
        place, maker = _TF_STATE[node.op]
        node.input[place] = graph.node.add(name=f"{node.name}/fresh", op=maker).name
    if not stateful:
        return dataset
    variant = tf.raw_ops.DatasetFromGraph(graph_def=graph.SerializeToString())
    return data.from_variant(variant, dataset.element_spec).with_options(dataset.options())
