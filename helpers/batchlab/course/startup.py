"""`setup`: seeds, devices and quiet libraries, for the first cell of a lesson."""

import contextlib
import logging
import os
import random
import warnings
from collections.abc import Iterator, Sequence

import numpy as np

from batchlab.arguments import one_of, whole_number
from batchlab.course import settings
from batchlab.course.checkpoints import fetch_bert, learning_rate_for
from batchlab.course.offline import use_offline_folder


def setup(seed: int = 0, *, frameworks: Sequence[str] = ("torch",)) -> settings.Settings:
    """Seed and prepare "torch", "tensorflow" or both, fetch the model, and return the settings."""
    seed = whole_number("seed", seed, 0)
    names = [frameworks] if isinstance(frameworks, str) else list(frameworks)
    for name in names:
        one_of("A framework", name, ("torch", "tensorflow"))
    settings.check_variable_names()
    data, size = settings.data_setting(), settings.size_setting()
    wanted, checkpoint = settings.device_setting(), settings.model_setting()

    use_offline_folder()
    logging.getLogger("huggingface_hub.utils._http").setLevel(logging.ERROR)
    rate = learning_rate_for(fetch_bert(checkpoint)["hidden_size"])
    _quiet_libraries()
    random.seed(seed)
    np.random.seed(seed)
    device = "cpu"
    if "tensorflow" in names:
        device = _prepare_tensorflow(seed, wanted)
    if "torch" in names or wanted == "mps" or (wanted == "cuda" and not names):
        device = _prepare_torch(seed, wanted)
    return settings.Settings(device, checkpoint, data, size, seed, rate)


def _quiet_libraries() -> None:
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    import datasets
    import transformers

    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False  # or reading a local file makes a request
    datasets.disable_progress_bars()
    datasets.logging.set_verbosity_error()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    warnings.filterwarnings("ignore", message=".*'pin_memory' argument is set as true.*")
    warnings.filterwarnings("ignore", message="Specifying null_placement")  # from Dataset.sort


def _absent(device: str, framework: str) -> ValueError:
    return ValueError(
        f"BATCHLAB_DEVICE is {device!r}, but {framework} finds no such device. "
        "Use auto or cpu, or see the GPU section of docs/setup.md."
    )


def _prepare_torch(seed: int, wanted: str) -> str:
    import torch

    torch.manual_seed(seed)
    present = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    if wanted == "auto":
        return next(device for device, found in present.items() if found)
    if not present[wanted]:
        raise _absent(wanted, "PyTorch")
    return wanted


def _prepare_tensorflow(seed: int, wanted: str) -> str:
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Otherwise TensorFlow takes the whole GPU, and leaves PyTorch none of it.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    with _native_stderr_muted():
        import keras
        import tensorflow as tf

        gpus = tf.config.list_physical_devices("GPU")
    tf.get_logger().setLevel(logging.ERROR)
    if wanted == "cuda" and not gpus:
        raise _absent(wanted, "TensorFlow")
    if wanted == "cpu" and tf.config.get_visible_devices("GPU"):
        tf.config.set_visible_devices([], "GPU")
    keras.utils.set_random_seed(seed)
    return "cuda" if gpus and wanted != "cpu" and tf.test.is_built_with_cuda() else "cpu"


@contextlib.contextmanager
def _native_stderr_muted() -> Iterator[None]:
    """TensorFlow's C++ writes its start-up lines before any logging setting applies."""
    saved = os.dup(2)
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
