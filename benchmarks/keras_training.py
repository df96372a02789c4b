"""Keras `fit`, after tracing."""

from functools import partial

import numpy as np

import batchlab
from benchmarks.common import alternate, multiple, report, some_rows, spread


def run() -> None:
    on_gpu = batchlab.setup(frameworks=("tensorflow",)).device == "cuda"
    import keras

    if on_gpu:
        keras.mixed_precision.set_global_policy("mixed_float16")
    rows = some_rows("intents", 1920)
    batches = partial(batchlab.Batches, rows, pad_id=0, batch_size=32)
    datasets = {
        "fixed": batchlab.to_tf_dataset(batches(pad_to_multiple_of=128)).cache(),
        "ours": batchlab.to_tf_dataset(batches(order="bucketed", pad_to_multiple_of=multiple())),
    }
    model = batchlab.load_keras_classifier(batchlab.TINY_BERT, 77)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    fit = partial(model.fit, verbose=0, shuffle=False)
    sides = {name: partial(fit, dataset.prefetch(2)) for name, dataset in datasets.items()}

    def timed(optimizer: keras.Optimizer) -> dict[str, np.ndarray]:
        model.compile(optimizer=optimizer, loss=loss, jit_compile=False)
        alternate(sides, 1)  # traces, and fills the cache
        return alternate(sides, 5)

    for stock in (keras.optimizers.AdamW, keras.optimizers.SGD):
        seconds = timed(stock(1e-4))
        ratios = spread(seconds["fixed"] / seconds["ours"])
        report(f"Bucketed Keras `fit` with {stock.__name__}, against fixed 128", f"{ratios} times")
