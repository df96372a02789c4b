"""The installed libraries: importing them safely, and the versions that conflict."""

import contextlib
import gc
import os
import sys
from collections.abc import Collection, Iterator
from importlib import metadata

from packaging.version import Version

from batchlab.course.notices import progress

_unfinished: set[str] = set()


def installed(name: str) -> Version | None:
    try:
        return Version(metadata.version(name))
    except metadata.PackageNotFoundError:
        return None


def _version_in(name: str, start: tuple[int, ...], stop: tuple[int, ...] = (10**6,)) -> bool:
    return (version := installed(name)) is not None and start <= version.release < stop


def tensorflow_conflicts_with_triton() -> bool:
    """Importing triton after TensorFlow then ends in a segmentation fault."""
    return _version_in("tensorflow", (2, 20), (2, 22)) and _version_in("triton", (3, 7))


def datasets_needs_video_reader() -> bool:
    """It imports that class whenever it formats a row, and this torchvision has removed it."""
    return _version_in("datasets", (4,), (4, 8, 4)) and _version_in("torchvision", (0, 26))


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
    """After an interrupted import, Python drops the package but keeps its loaded submodules."""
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
    """Show the name of a slow import, and remember if it did not finish."""
    progress(f"{name} ... ")
    _unfinished.add(name)
    try:
        yield
    except ModuleNotFoundError:  # installing it is enough
        _unfinished.remove(name)
        raise
    _unfinished.remove(name)
