"""A copy of a `tf.data.Dataset` that shares no shuffle or cache with the original."""

from typing import Any

# The ops that keep state between passes: which input holds it, and the op that makes a new one.
STATEFUL_OPS = {
    "ShuffleDatasetV3": (4, "DummySeedGenerator"),
    "RandomDatasetV2": (2, "DummySeedGenerator"),
    "CacheDatasetV2": (2, "DummyMemoryCache"),
}


def independent_copy(dataset: Any) -> Any:
    """A shuffle's state cannot be saved and restored, so the graph is copied with a new state."""
    import tensorflow as tf

    data = tf.data.experimental
    try:
        serialized = tf.raw_ops.DatasetToGraphV2(
            input_dataset=data.to_variant(dataset),
            external_state_policy=data.ExternalStatePolicy.IGNORE.value,
        )
    except tf.errors.OpError:  # as for a graph of over 2 GB
        return dataset
    graph = tf.compat.v1.GraphDef.FromString(serialized.numpy())
    stateful = [node for node in graph.node if node.op in STATEFUL_OPS]
    if not stateful:
        return dataset
    for node in stateful:
        index, new_state = STATEFUL_OPS[node.op]
        node.input[index] = graph.node.add(name=f"{node.name}/fresh", op=new_state).name
    variant = tf.raw_ops.DatasetFromGraph(graph_def=graph.SerializeToString())
    return data.from_variant(variant, dataset.element_spec).with_options(dataset.options())
