"""The `fit` of lesson 05, for later lessons to call."""

from __future__ import annotations

from typing import TYPE_CHECKING

from batchlab.arguments import one_of, whole_number
from batchlab.batch.tasks import TASKS
from batchlab.batching.cursor import preview

if TYPE_CHECKING:
    import keras
    import tensorflow as tf


def train_keras(
    model: keras.Model,
    dataset: tf.data.Dataset,
    *,
    learning_rate: float,
    epochs: int = 1,
    task: str | None = None,
) -> list[float]:
    """Fine-tune through `fit` with the recipe of `train_torch`. Returns each step's loss.

    The loss is cross-entropy, unless `task` is "multi_label" or "regress".
    """
    import keras
    from tqdm import tqdm

    from batchlab.frameworks.keras_used_rows import clipped_adamw

    if dataset.cardinality() < 1:
        raise ValueError(
            "The dataset is empty, endless or of unknown length, so no schedule can be planned. "
            "Use to_tf_dataset, or apply tf.data.experimental.assert_cardinality."
        )
    steps = whole_number("epochs", epochs, 1) * len(dataset)
    warmup = max(1, steps // 10)
    rising = keras.optimizers.schedules.PolynomialDecay(0.0, warmup, learning_rate)
    falling = keras.optimizers.schedules.PolynomialDecay(learning_rate, max(1, steps - warmup), 0.0)

    class WarmUpThenDecay(keras.optimizers.schedules.LearningRateSchedule):
        def __call__(self, step: tf.Tensor) -> tf.Tensor:
            return keras.ops.where(step < warmup, rising(step), falling(step - warmup))

    optimizer = clipped_adamw(WarmUpThenDecay())
    # XLA would compile again for every new width.
    settings = {"loss": _loss_for(task, dataset), "metrics": [], "jit_compile": False}
    model.compile(optimizer=optimizer, **settings)
    losses = []
    with tqdm(total=steps, leave=False) as progress:

        def record(_: int, logs: dict[str, float]) -> None:
            losses.append(float(logs["loss"]))
            model.reset_metrics()  # or the logged loss would be a running mean
            progress.update()

        recorder = keras.callbacks.LambdaCallback(on_train_batch_end=record)
        model.fit(dataset, epochs=epochs, shuffle=False, verbose=0, callbacks=[recorder])
    model.compile(optimizer="adamw", **settings)  # a local schedule class could not be saved
    return losses


def _loss_for(task: str | None, dataset: tf.data.Dataset) -> keras.losses.Loss:
    import keras

    parts = dataset.element_spec
    if task is None and isinstance(parts, tuple) and parts[1].dtype.is_floating:
        with preview():
            labels = next(iter(dataset))[1].numpy()
        if (labels % 1).any():  # cross-entropy would round them down to classes
            raise ValueError("The labels are not whole numbers. For scores, pass task='regress'.")
    if task and one_of("task", task, TASKS) == "regress":
        return keras.losses.MeanSquaredError()
    if task == "multi_label":
        return keras.losses.BinaryCrossentropy(from_logits=True)
    return keras.losses.SparseCategoricalCrossentropy(
        from_logits=True, reduction="mean_with_sample_weight"
    )
