"""An AdamW for Keras that updates only those rows of an embedding table that a batch has held.

Until a row has had a gradient, both of its moments are zero and so is its step. Keras computes
that zero for the whole table, which for a small model and a narrow corpus is much of a step.
Weight decay still reaches every row.
"""

from typing import Any

import keras
import tensorflow as tf

MAX_NORM = 1.0


def clipped_adamw(learning_rate: Any) -> keras.Optimizer:
    recipe = {"weight_decay": 0.01, "epsilon": 1e-8}
    # Only TensorFlow gives a lookup's gradient as rows, and a strategy's copies cannot be set so.
    if keras.backend.backend() != "tensorflow" or tf.distribute.has_strategy():
        return keras.optimizers.AdamW(learning_rate, global_clipnorm=MAX_NORM, **recipe)
    return UsedRowsAdamW(learning_rate, **recipe)


class UsedRowsAdamW(keras.optimizers.AdamW):
    def build(self, variables: list[Any]) -> None:
        if self.built:
            return
        super().build(variables)
        self._used = [self.add_variable(v.shape[:1], dtype="float32") for v in variables]

    def apply(self, grads: list[Any], trainable_variables: list[Any] | None = None) -> None:
        # Keras's own clipping would turn the rows of a lookup's gradient into a whole table.
        super().apply(tf.clip_by_global_norm(list(grads), MAX_NORM)[0], trainable_variables)

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        if not isinstance(gradient, tf.IndexedSlices):  # so too a table that a head shares
            super().update_step(gradient, variable, learning_rate)
            return
        index = self._get_variable_index(variable)
        used = self._used[index].value
        used.scatter_update(tf.IndexedSlices(1.0, gradient.indices))
        rows = tf.where(used)[:, 0]
        places = tf.searchsorted(rows, tf.cast(gradient.indices, rows.dtype))
        summed = tf.math.unsorted_segment_sum(gradient.values, places, tf.size(rows))

        def averaged(moment: Any, latest: tf.Tensor, beta: float) -> tf.Tensor:
            before = tf.gather(moment.value, rows)
            after = before + (latest - before) * (1 - beta)
            moment.value.scatter_update(tf.IndexedSlices(after, rows))
            return after

        mean = averaged(self._momentums[index], summed, self.beta_1)
        square = averaged(self._velocities[index], tf.square(summed), self.beta_2)
        step = tf.cast(self.iterations + 1, variable.dtype)
        rate = tf.cast(learning_rate, variable.dtype)
        rate *= tf.sqrt(1 - self.beta_2**step) / (1 - self.beta_1**step)
        variable.scatter_sub(tf.IndexedSlices(mean * rate / (tf.sqrt(square) + self.epsilon), rows))
