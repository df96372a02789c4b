"""The installed libraries: importing them safely, and the pairs of releases that clash."""

import contextlib
import gc
import importlib
import os
import sys
from collections.abc import Collection, Iterator
from importlib import metadata

from packaging.version import Version

from batchlab.course.notices import notice, progress

_unfinished: set[str] = set()


def installed(name: str) -> Version | None:
    try:
        return Version(metadata.version(name))
    except metadata.PackageNotFoundError:
        return None


def _within(name: str, first: tuple[int, ...], end: tuple[int, ...] = (10**6,)) -> bool:
    return (version := installed(name)) is not None and first <= version.release < end


def triton_must_come_first() -> bool:
    """Otherwise the process ends in a segmentation fault once PyTorch imports triton."""
    return _within("tensorflow", (2, 20), (2, 22)) and _within("triton", (3, 7))


def datasets_wants_video_reader() -> bool:
    """It imports that class whenever it formats a row, and this torchvision has dropped it."""
    return _within("datasets", (4,), (4, 8, 4)) and _within("torchvision", (0, 26))


def import_triton_first() -> None:
    if not triton_must_come_first() or "triton" in sys.modules:
        return
    if "tensorflow" not in sys.modules:
        importlib.import_module("triton")
        return
    sys.modules["triton"] = None  # type: ignore[assignment]  # PyTorch now takes it for absent
    notice(
        "triton is switched off, so torch.compile cannot use a GPU.",
        "Importing it after this TensorFlow would crash Python. No lesson needs it. To have it, "
        "restart the kernel and call batchlab.setup before importing TensorFlow.",
    )


def hide_torchvision_from_datasets() -> None:
    if datasets_wants_video_reader():
        import datasets

        datasets.config.TORCHVISION_AVAILABLE = False


def turn_off_hub_kernels() -> None:
    """On a GPU, transformers would download kernels at the first `train()` or `eval()`.

    A model that was loaded with kernels raises once they are off, so then they must stay on.
    """
    if "USE_HUB_KERNELS" not in os.environ and not _a_model_uses_kernels():
        os.environ["USE_HUB_KERNELS"] = "NO"


def _a_model_uses_kernels() -> bool:
    if (modeling := sys.modules.get("transformers.modeling_utils")) is None:
        return False
    models = (x for x in gc.get_objects() if issubclass(type(x), modeling.PreTrainedModel))
    return any(model.use_kernels for model in models)


def refuse_half_imported(frameworks: Collection[str]) -> None:
    """Python forgets a package whose import was stopped, but keeps the parts that had loaded."""
    packages = {name.partition(".")[0] for name in list(sys.modules)}
    needed = {"transformers", "datasets", *frameworks}
    if names := sorted(_unfinished | ((needed & packages) - sys.modules.keys())):
        raise RuntimeError(
            f"Loading {names[0]} was stopped halfway, and Python cannot take it up again. "
            "Restart the kernel (Kernel > Restart Kernel; on Colab, Runtime > Restart session), "
            "then run this cell again and let it finish."
        )


@contextlib.contextmanager
def loading(name: str) -> Iterator[None]:
    """Around a slow import: shows its name, and remembers if it did not finish."""
    progress(f"{name} ... ")
    _unfinished.add(name)
    try:
        yield
    except ModuleNotFoundError:  # installing it is enough
        _unfinished.remove(name)
        raise
    _unfinished.remove(name)
