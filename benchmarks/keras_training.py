"""Keras `fit`, after tracing."""

from functools import partial

import batchlab
from benchmarks.common import alternate, multiple, report_speedup, some_rows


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
    model.compile(optimizer=keras.optimizers.AdamW(1e-4), loss=loss, jit_compile=False)
    fit = partial(model.fit, verbose=0, shuffle=False)
    fit(datasets["ours"])
    seconds = alternate({name: partial(fit, x.prefetch(2)) for name, x in datasets.items()}, 3)
    report_speedup(
        "Keras `fit` on `intents`, against fixed 128", seconds["fixed"], seconds["ours"], 3
    )
