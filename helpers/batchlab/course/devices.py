"""Which device each framework will use. A GPU counts only once it has run a kernel."""

import functools
import subprocess
import sys
import warnings

from batchlab.arguments import first_line
from batchlab.course.notices import notice

# Keras compiles with XLA on a GPU, which needs more of CUDA than a plain operation does.
_TENSORFLOW_CHECK = (
    "import tensorflow as tf; x = tf.ones((2, 2)) + 1; "
    "tf.function(lambda x: tf.exp(x @ x), jit_compile=tf.test.is_built_with_cuda())(x).numpy()"
)


def torch_device(requested: str) -> str:
    import torch

    with warnings.catch_warnings(record=True, action="always") as caught:
        present = {"cuda": torch.cuda.is_available, "mps": torch.backends.mps.is_available}
        found = [name for name in present if requested in ("auto", name) and present[name]()]
        if not found:  # a driver that is too old causes only a warning
            failure = str(caught[0].message).partition(". ")[0] if caught else None
            return _torch_without_gpu(requested, failure)
        try:
            (torch.ones(2, 2, device=found[0]) @ torch.ones(2, 2, device=found[0])).sum().item()
        except Exception as error:  # its class differs with the release and with the cause
            return _torch_without_gpu(requested, first_line(error))
    return found[0]


def tensorflow_device(requested: str) -> str:
    """Fall back to the CPU even if a GPU is requested: the default install has no CUDA for it."""
    import tensorflow as tf

    if not tf.config.get_visible_devices("GPU"):
        if requested == "cuda":
            _announce_cpu("TensorFlow")
        return "cpu"
    if requested != "cpu":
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
    """Run a kernel in a subprocess, since TensorFlow cannot release a GPU that it has used."""
    command = [sys.executable, "-c", _TENSORFLOW_CHECK]
    process = subprocess.run(command, capture_output=True, text=True, errors="replace")
    return failure_reason(process) if process.returncode else None


def failure_reason(process: subprocess.CompletedProcess[str]) -> str:
    """The last line of stderr, or the exit status if a signal ended the process."""
    lines = process.stderr.strip().splitlines()
    return lines[-1].strip() if lines and process.returncode > 0 else f"status {process.returncode}"


def _torch_without_gpu(requested: str, failure: str | None) -> str:
    if requested not in ("auto", "cpu"):
        raise ValueError(
            f"BATCHLAB_DEVICE is {requested!r}, but PyTorch {_describe(failure)}. "
            "Use auto or cpu, or see the GPU section of docs/setup.md."
        )
    if failure:
        _announce_cpu("PyTorch", failure)
    return "cpu"


def _announce_cpu(framework: str, failure: str | None = None) -> None:
    explanation = f"It {_describe(failure)}. See the GPU section of docs/setup.md."
    notice(f"{framework} will use the CPU.", explanation)


def _describe(failure: str | None) -> str:
    return f"cannot run a kernel on the GPU ({failure})" if failure else "finds no such device"
