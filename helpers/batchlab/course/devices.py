"""Which device each framework will use. A card counts only once it has run a kernel."""

import functools
import subprocess
import sys
import warnings

from batchlab.arguments import first_line
from batchlab.course.notices import notice

# Keras compiles with XLA on a GPU, which needs more of CUDA than a plain operation does.
_TENSORFLOW_TRIAL = (
    "import tensorflow as tf; x = tf.ones((2, 2)) + 1; "
    "tf.function(lambda x: tf.exp(x @ x), jit_compile=tf.test.is_built_with_cuda())(x).numpy()"
)


def torch_device(wanted: str) -> str:
    import torch

    with warnings.catch_warnings(action="ignore"):  # about an old card or driver, at length
        present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
        found = [name for name in present if present[name] and wanted in ("auto", name)]
        if not found:
            return _without_a_card("PyTorch", wanted)
        try:
            (torch.ones(2, 2, device=found[0]) @ torch.ones(2, 2, device=found[0])).sum().item()
        except Exception as error:  # its class differs with the release and with the cause
            return _without_a_card("PyTorch", wanted, first_line(error))
    return found[0]


def tensorflow_device(wanted: str) -> str:
    import tensorflow as tf

    if not tf.config.get_visible_devices("GPU"):
        return _without_a_card("TensorFlow", "auto" if wanted == "mps" else wanted)
    if wanted != "cpu":
        if (failure := _tensorflow_failure()) is None:
            return "cuda" if tf.test.is_built_with_cuda() else "mps"
        _without_a_card("TensorFlow", "auto" if wanted == "mps" else wanted, failure)
    try:
        tf.config.set_visible_devices([], "GPU")
    except RuntimeError:
        raise RuntimeError(
            "TensorFlow has already taken the GPU, and cannot leave it. "
            "Restart the kernel, and run the set-up cell first."
        ) from None
    return "cpu"


@functools.cache
def _tensorflow_failure() -> str | None:
    """Tried in another process, since TensorFlow cannot give up a card that it has touched."""
    command = [sys.executable, "-c", _TENSORFLOW_TRIAL]
    trial = subprocess.run(command, capture_output=True, text=True, errors="replace")
    return last_words(trial) if trial.returncode else None


def last_words(process: subprocess.CompletedProcess[str]) -> str:
    """Why a process failed: its last line, unless a signal ended it in the middle of its log."""
    lines = process.stderr.strip().splitlines()
    return lines[-1].strip() if lines and process.returncode > 0 else f"status {process.returncode}"


def _without_a_card(framework: str, wanted: str, failure: str | None = None) -> str:
    fault = f"cannot run a kernel on the GPU ({failure})" if failure else "finds no such device"
    if wanted not in ("auto", "cpu"):
        raise ValueError(
            f"BATCHLAB_DEVICE is {wanted!r}, but {framework} {fault}. "
            "Use auto or cpu, or see the GPU section of docs/setup.md."
        )
    if failure:
        notice(
            f"{framework} will use the CPU.", f"It {fault}. See the GPU section of docs/setup.md."
        )
    return "cpu"
