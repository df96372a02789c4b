"""`setup`: seeds, devices and quiet libraries, for the first cell of a lesson."""

import contextlib
import logging
import os
import random
import warnings
from collections.abc import Iterator, Sequence

import numpy as np

from batchlab.arguments import one_of, whole_number
from batchlab.course import contents, devices, hub, libraries, settings
from batchlab.course.checkpoints import fetch_bert, fetch_language_model, learning_rate_for
from batchlab.course.notices import progress
from batchlab.course.offline import use_offline_folder


def setup(
    seed: int = 0, *, frameworks: Sequence[str] = ("torch",), models: Sequence[str] = ()
) -> settings.Settings:
    """Seed and prepare "torch", "tensorflow" or both, fetch the model, and return the settings.

    `models` are those of the course's language models that the lesson loads besides.
    """
    seed = whole_number("seed", seed, 0)
    names = [frameworks] if isinstance(frameworks, str) else list(frameworks)
    for name in names:
        one_of("A framework", name, ("torch", "tensorflow"))
    others = [models] if isinstance(models, str) else list(models)
    for name in others:
        one_of("A model", name, contents.LANGUAGE_MODELS)
    settings.check_variable_names()
    contents.refuse_never_fetched(others)
    data, size = settings.data_setting(), settings.size_setting()
    wanted, checkpoint = settings.device_setting(), settings.model_setting()
    libraries.refuse_half_imported(names)

    progress("Loading, which can take a minute: ")
    with libraries.loading("transformers"):
        use_offline_folder()
        libraries.import_triton_first()
        _quiet_libraries()
        libraries.hide_torchvision_from_datasets()
        libraries.turn_off_hub_kernels()
    found = _prepare_frameworks(names, seed, wanted)
    progress("the model ... ")
    with contextlib.suppress(Exception):  # so that the lesson's own loads know of any trouble
        hub.probe(settings.TINY_BERT if os.path.isdir(checkpoint) else checkpoint)
    rate = learning_rate_for(fetch_bert(checkpoint)["hidden_size"])
    for name in others:
        fetch_language_model(name)
    random.seed(seed)
    np.random.seed(seed)
    progress("ready.\n")
    device = found.get("torch", "cuda" if found.get("tensorflow") == "cuda" else "cpu")
    asked = {name: found[name] for name in names}
    return settings.Settings(device, checkpoint, data, size, seed, rate, asked)


def _quiet_libraries() -> None:
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    import datasets
    import transformers

    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False  # or reading a local file makes a request
    datasets.disable_progress_bars()
    datasets.logging.set_verbosity_error()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    warnings.filterwarnings("ignore", message=".*cache-system uses symlinks")  # on Windows
    warnings.filterwarnings("ignore", message=".*'pin_memory' argument is set as true.*")
    warnings.filterwarnings("ignore", message="Specifying null_placement")  # from Dataset.sort


def _prepare_frameworks(names: list[str], seed: int, wanted: str) -> dict[str, str]:
    """Each framework's device. TensorFlow may lack one that is asked for, if PyTorch has it."""
    found = {}
    if "torch" in names or wanted == "mps" or (wanted == "cuda" and not names):
        found["torch"] = _prepare_torch(seed, wanted)
    if "tensorflow" in names:
        found["tensorflow"] = _prepare_tensorflow(seed, wanted)
    if wanted == "cuda" and "cuda" not in found.values():
        _prepare_torch(seed, wanted)  # raises if PyTorch has none either
    return found


def _prepare_torch(seed: int, wanted: str) -> str:
    with libraries.loading("PyTorch"):
        import torch

    torch.manual_seed(seed)
    return devices.torch_device(wanted)


def _prepare_tensorflow(seed: int, wanted: str) -> str:
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Otherwise TensorFlow takes the whole GPU, and leaves PyTorch none of it.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    with libraries.loading("TensorFlow"), _native_stderr_muted():
        import keras
        import tensorflow as tf

        tf.config.list_physical_devices()  # the search for a GPU logs too
    tf.get_logger().setLevel(logging.ERROR)
    # With TF32, a GPU rounds float32 to three digits, and results differ from PyTorch's.
    tf.config.experimental.enable_tensor_float_32_execution(False)
    device = devices.tensorflow_device(wanted)
    keras.utils.set_random_seed(seed)
    return device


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
