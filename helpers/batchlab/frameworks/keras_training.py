"""Pretrained BERT in Keras, and the `fit` of lesson 05, for later lessons to call."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from batchlab.arguments import whole_number
from batchlab.checkpoints import checkpoint_file, fetch_bert

if TYPE_CHECKING:
    import keras
    import tensorflow as tf


def load_keras_backbone(checkpoint: str) -> keras.Model:
    """BERT without a head, from a Hub id or a folder."""
    import keras_hub
    from safetensors import safe_open

    fetch_bert(checkpoint)
    with safe_open(checkpoint_file(checkpoint, "model.safetensors"), "numpy") as file:
        names = file.keys()
    if not any("pooler" in name for name in names):
        raise ValueError(
            f"The checkpoint {checkpoint!r} has no pooler layer, which keras-hub needs. Load it "
            "with AutoModelForPreTraining and save it again, which adds one."
        )
    preset = checkpoint if Path(checkpoint).is_dir() else f"hf://{checkpoint}"
    return keras_hub.models.Backbone.from_preset(preset)


def load_keras_classifier(checkpoint: str, num_labels: int) -> keras.Model:
    """Pretrained BERT under a new head that gives logits."""
    import keras_hub

    classes = whole_number("num_labels", num_labels, 2)
    backbone = load_keras_backbone(checkpoint)
    return keras_hub.models.BertTextClassifier(backbone, num_classes=classes, preprocessor=None)


def load_keras_masked_lm(checkpoint: str) -> keras.Model:
    """BERT with its pretrained masked-LM head, which keras-hub alone leaves random."""
    import keras_hub
    from safetensors import safe_open

    model = keras_hub.models.BertMaskedLM(load_keras_backbone(checkpoint), preprocessor=None)
    with safe_open(checkpoint_file(checkpoint, "model.safetensors"), "numpy") as file:
        names = file.keys()
        stored = {
            # Older checkpoints call a LayerNorm's weight and bias gamma and beta.
            name.replace(".gamma", ".weight").replace(".beta", ".bias"): file.get_tensor(name)
            for name in names
            if name.startswith("cls.predictions.") and "decoder" not in name
        }
    if len(stored) != 5:
        raise ValueError(
            f"The checkpoint {checkpoint!r} has no masked-LM head. "
            "Use a pretrained BERT that has not been fine-tuned for another task."
        )
    model.backbone.pooled_dense.trainable = False  # only a classifier uses it
    head, prefix = model.masked_lm_head, "cls.predictions.transform"
    head._intermediate_dense.kernel.assign(stored[f"{prefix}.dense.weight"].T)
    head._intermediate_dense.bias.assign(stored[f"{prefix}.dense.bias"])
    head._intermediate_layer_norm.gamma.assign(stored[f"{prefix}.LayerNorm.weight"])
    head._intermediate_layer_norm.beta.assign(stored[f"{prefix}.LayerNorm.bias"])
    head._bias.assign(stored["cls.predictions.bias"])
    return model


def train_keras(
    model: keras.Model, dataset: tf.data.Dataset, *, learning_rate: float, epochs: int = 1
) -> list[float]:
    """Fine-tune through `fit` with the recipe of `train_torch`. Returns each step's loss."""
    import keras
    from tqdm import tqdm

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

    loss = keras.losses.SparseCategoricalCrossentropy(
        from_logits=True, reduction="mean_with_sample_weight"
    )
    optimizer = keras.optimizers.AdamW(
        WarmUpThenDecay(), weight_decay=0.01, epsilon=1e-8, global_clipnorm=1.0
    )
    # XLA would compile again for every new width.
    settings = {"loss": loss, "metrics": [], "jit_compile": False}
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
