"""`train_keras`'s optimiser takes the steps of Keras's own AdamW."""

import numpy as np
import pytest

from support import python

ROWS, WIDTH = 50, 6
ELSEWHERE = """
import contextlib, keras, numpy as np, tensorflow as tf, batchlab
scope = contextlib.nullcontext()
if keras.backend.backend() == "tensorflow":
    halves = [tf.config.LogicalDeviceConfiguration()] * 2
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], halves)
    scope = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope()
with scope:
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Embedding(4, 8), keras.layers.Flatten(), keras.layers.Dense(4)]
    model = keras.Sequential([keras.Input((1,), dtype="int32"), *layers])
    dataset = tf.data.Dataset.from_tensors((np.arange(4)[:, None], np.arange(4))).repeat(30)
    losses = batchlab.train_keras(model, dataset, learning_rate=0.1)
print(keras.backend.backend(), losses[-1] < losses[0] / 10)
"""


def trained(tf, optimizer, *, tied, scale, policy):
    import keras

    keras.utils.set_random_seed(0)
    ids = keras.Input((WIDTH,), dtype="int32")
    table = keras.layers.ReversibleEmbedding(ROWS, 8, dtype=policy)
    pooled = keras.layers.GlobalAveragePooling1D()(table(ids))
    logits = table(pooled, reverse=True) if tied else keras.layers.Dense(ROWS)(pooled)
    model = keras.Model(ids, logits)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    if policy == "mixed_float16":
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
    model.compile(optimizer, loss, loss_weights=scale, jit_compile=False)
    # Ids repeat within a batch, come late, drop out of use, and from 40 on never come.
    draw = np.random.default_rng(0).integers
    batches = np.stack([draw(2 * step, 2 * step + 10, (4, WIDTH)) for step in range(16)])
    dataset = tf.data.Dataset.from_tensor_slices((batches, batches[:, :, 0]))
    model.fit(dataset, epochs=2, shuffle=False, verbose=0)
    return model.get_weights()


@pytest.mark.parametrize(
    ("tied", "scale", "policy"),
    [
        (False, 0.1, "float32"),
        (False, 100.0, "float32"),  # so that every step is clipped
        (True, 100.0, "float32"),
        (False, 1.0, "mixed_float16"),
    ],
)
def test_every_weight_ends_as_under_keras_s_adamw(tf, tied, scale, policy):
    import keras

    from batchlab.frameworks.keras_used_rows import clipped_adamw

    case = {"tied": tied, "scale": scale, "policy": policy}
    rate = keras.optimizers.schedules.PolynomialDecay(0.05, 32)
    stock = keras.optimizers.AdamW(rate, weight_decay=0.01, epsilon=1e-8, global_clipnorm=1.0)
    ours, theirs = trained(tf, clipped_adamw(rate), **case), trained(tf, stock, **case)
    for weight, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(weight, expected, atol=1e-5)


def test_only_the_rows_that_were_looked_up_are_updated(tf):
    from batchlab.frameworks.keras_used_rows import clipped_adamw

    optimizer = clipped_adamw(0.05)
    trained(tf, optimizer, tied=False, scale=1.0, policy="float32")
    assert np.flatnonzero(optimizer._used[0].numpy()).tolist() == list(range(40))


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["torch", "tensorflow"])
def test_train_keras_trains_on_another_backend_and_on_two_devices(backend):
    result = python("-c", ELSEWHERE, KERAS_BACKEND=backend)
    assert result.stdout.split() == [backend, "True"], result.stderr
