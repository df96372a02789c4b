"""`batchlab doctor`: what is installed and reachable, as plain text that can be pasted."""

import contextlib
import io
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from batchlab.arguments import first_line
from batchlab.course import hub, settings
from batchlab.course.corpora import CORPORA, locate
from batchlab.course.offline import use_offline_folder

PATIENCE_SECONDS, GIGABYTES_NEEDED = 24, 1
REINSTALL = "Run python3 course.py setup, or install batchlab again with pip."
_SHOWN = ("batchlab", "torch", "tensorflow", "keras", "keras-hub", "transformers", "datasets")
_PROBES = {
    "torch": "import torch; print(torch.accelerator.device_count())",
    "tensorflow": "import keras_hub, tensorflow as tf; "
    "print(len(tf.config.list_physical_devices('GPU')))",
}


def doctor() -> int:
    """Print a line for each check. Returns 1 if any found a fault."""
    checks: dict[str, Callable[[], str]] = {"versions": _versions, "settings": _settings}
    checks |= {name: partial(_framework, name) for name in _PROBES}
    checks |= {"disk": _disk, "model": _model, "data": _data}
    print(f"Python {platform.python_version()} on {platform.system()} {platform.machine()}")
    with contextlib.suppress(ValueError):  # the check of the settings reports it
        use_offline_folder()
    with contextlib.redirect_stdout(io.StringIO()), ThreadPoolExecutor(len(checks)) as pool:
        results = {name: pool.submit(check) for name, check in checks.items()}
    for name, result in results.items():
        line = str(result.exception() or result.result()).replace(str(Path.home()), "~")
        print(f"{'FAULT' if result.exception() else 'ok':5} {name:10} {line}")
    return int(any(result.exception() for result in results.values()))


def _installed(name: str) -> Version | None:
    try:
        return Version(metadata.version(name))
    except metadata.PackageNotFoundError:
        return None


def _versions() -> str:
    listed = ", ".join(f"{name} {_installed(name) or 'missing'}" for name in _SHOWN)
    faults = []
    keras, keras_hub = _installed("keras"), _installed("keras-hub")
    if keras and keras_hub and keras >= Version("3.16") and keras_hub.release[:2] <= (0, 32):
        faults.append("this keras-hub cannot be imported beside Keras 3.16 or later")
    if keras_hub and keras_hub < Version("0.30"):
        faults.append("keras-hub before 0.30 cannot load BERT-tiny")
    for need in map(Requirement, metadata.requires("batchlab") or []):
        found = _installed(need.name)
        if need.marker is None and not (found and need.specifier.contains(found, prereleases=True)):
            faults.append(f"{need} is needed")
    if faults:
        raise ValueError(f"{listed}: {'; '.join(faults)}. {REINSTALL}")
    return listed


def _settings() -> str:
    settings.check_variable_names()
    folder = settings.offline_setting()
    return f"device {settings.device_setting()}, size {settings.size_setting()}, offline {folder}"


def _framework(name: str) -> str:
    """In a process of its own, since a broken install can crash or hang on import."""
    command = [sys.executable, "-c", _PROBES[name]]
    try:
        probe = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    except subprocess.TimeoutExpired:
        raise ValueError(
            f"did not start within {PATIENCE_SECONDS} s. A first start is slow, so try once more."
        ) from None
    if probe.returncode:
        cause = (probe.stderr.strip().splitlines() or [f"status {probe.returncode}"])[-1]
        raise ValueError(f"cannot be imported ({cause}). {REINSTALL}")
    gpus, wanted = int(probe.stdout.split()[-1]), settings.device_setting()
    if not gpus and (wanted == "cuda" or (wanted, name) == ("mps", "torch")):
        raise ValueError(f"finds no {wanted} device. Unset BATCHLAB_DEVICE, or see docs/setup.md.")
    return f"imports; the CPU and {gpus} GPUs"


def _disk() -> str:
    free = min(shutil.disk_usage(place).free for place in (Path.home(), Path.cwd())) / 1e9
    if free < GIGABYTES_NEEDED:
        raise ValueError(f"{free:.1f} GB is free. Make room for {GIGABYTES_NEEDED} GB.")
    return f"{free:.0f} GB free"


def _model() -> str:
    import huggingface_hub as hf

    name, weights = settings.model_setting(), "model.safetensors"
    try:
        if (Path(name) / weights).is_file() or isinstance(
            hf.try_to_load_from_cache(name, weights), str
        ):
            return f"{name} is on this machine"
        hub.ask(lambda: hf.get_hf_file_metadata(hf.hf_hub_url(name, weights)))
    except Exception as error:  # the Hub's client raises its HTTP library's errors and its own
        raise ValueError(
            f"{name} is not here and cannot be downloaded ({first_line(error)}). Check "
            "BATCHLAB_MODEL and your connection, or set BATCHLAB_OFFLINE to a prefetched folder."
        ) from None
    return f"{name} will be downloaded"


def _data() -> str:
    source, hub_ids = settings.data_setting(), sorted({c.hub_id for c in CORPORA.values()})
    with ThreadPoolExecutor() as pool:
        places = list(pool.map(locate, hub_ids))
    if source == "auto" and places != hub_ids:
        return "the Hub does not give every corpus, so lessons will use the synthetic sample"
    names = {"auto": "the Hub", "hub": "the Hub", "sample": "the synthetic sample"}
    return f"every corpus is in {names.get(source, source)}"
