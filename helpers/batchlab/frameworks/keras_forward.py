"""Calling a Keras model on a view."""

import sys
from typing import Any

import numpy as np

from batchlab.batch.view import View
from batchlab.frameworks.adapters import keras_features


def is_keras(model: Any) -> bool:
    return "keras" in sys.modules and isinstance(model, sys.modules["keras"].Model)


def keras_output(model: Any, view: View) -> np.ndarray:
    """A backbone gives its hidden states."""
    features, wanted = keras_features(view), getattr(model, "input", None)
    if not isinstance(wanted, dict) or wanted.keys() - features.keys():
        raise ValueError(
            f"The Keras model {model.name!r} must take a dict of {', '.join(features)}, or of "
            "some of them, as keras-hub's backbones and classifiers do."
        )
    output = model({name: features[name] for name in wanted}, training=False)
    return np.asarray(output["sequence_output"] if isinstance(output, dict) else output)


def keras_logits(model: Any, view: View) -> np.ndarray:
    import keras

    last = model.layers[-1]
    activation = getattr(last, "activation", keras.activations.linear)
    if isinstance(last, keras.layers.Softmax) or activation is not keras.activations.linear:
        raise ValueError(
            f"The last layer of {model.name!r} has an activation, and predict reads logits. "
            "Build the model with activation=None, and train it with from_logits=True."
        )
    return keras_output(model, view).astype(np.float32)
