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

    with warnings.catch_warnings(record=True, action="always") as complaints:
        present = {"cuda": torch.cuda.is_available, "mps": torch.backends.mps.is_available}
        found = [name for name in present if wanted in ("auto", name) and present[name]()]
        if not found:  # a card behind too old a driver shows only as a warning
            failure = str(complaints[0].message).partition(". ")[0] if complaints else None
            return _torch_without_a_card(wanted, failure)
        try:
            (torch.ones(2, 2, device=found[0]) @ torch.ones(2, 2, device=found[0])).sum().item()
        except Exception as error:  # its class differs with the release and with the cause
            return _torch_without_a_card(wanted, first_line(error))
    return found[0]


def tensorflow_device(wanted: str) -> str:
    """The CPU if it cannot use a GPU, whatever is wanted: by default it lacks CUDA's libraries."""
    import tensorflow as tf

    if not tf.config.get_visible_devices("GPU"):
        if wanted == "cuda":
            _announce_cpu("TensorFlow")
        return "cpu"
    if wanted != "cpu":
        if (failure := _tensorflow_failure()) is None:
            return "cuda" if tf.test.is_built_with_cuda() else "mps"
        _announce_cpu("TensorFlow", failure)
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


def _torch_without_a_card(wanted: str, failure: str | None) -> str:
    if wanted not in ("auto", "cpu"):
        raise ValueError(
            f"BATCHLAB_DEVICE is {wanted!r}, but PyTorch {_fault(failure)}. "
            "Use auto or cpu, or see the GPU section of docs/setup.md."
        )
    if failure:
        _announce_cpu("PyTorch", failure)
    return "cpu"


def _announce_cpu(framework: str, failure: str | None = None) -> None:
    explanation = f"It {_fault(failure)}. See the GPU section of docs/setup.md."
    notice(f"{framework} will use the CPU.", explanation)


def _fault(failure: str | None) -> str:
    return f"cannot run a kernel on the GPU ({failure})" if failure else "finds no such device"
