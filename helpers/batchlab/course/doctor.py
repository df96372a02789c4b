"""`batchlab doctor`: what is installed and reachable, as plain text that can be pasted."""

import contextlib
import io
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from batchlab.arguments import first_line
from batchlab.course import contents, corpora, hub, libraries, offline, settings
from batchlab.course.checkpoints import WEIGHTS, local_file
from batchlab.course.devices import last_words
from batchlab.course.libraries import installed

PATIENCE_SECONDS, GIGABYTES_NEEDED = 60, 1
REINSTALL = "Run python3 course.py setup, or install batchlab again with pip."
_SHOWN = ("batchlab", "torch", "tensorflow", "keras", "keras-hub", "transformers", "datasets")
_AFTER_A_WAIT = ", after a wait: the Hub is limiting requests from this network"
_START = "from batchlab.course import devices, libraries; libraries.import_triton_first(); "
_PROBES = {
    "torch": _START + "print(devices.torch_device('auto'))",
    "tensorflow": _START + "import tensorflow, keras_hub; print(devices.tensorflow_device('auto'))",
}


def doctor() -> int:
    """Print a line for each check. Returns 1 if any found a fault."""
    checks: dict[str, Callable[[], str]] = {"versions": _versions, "settings": _settings}
    checks |= {name: partial(_framework, name) for name in _PROBES}
    checks |= {"disk": _disk, "model": _model, "data": _data}
    print(f"Python {platform.python_version()} on {platform.system()} {platform.machine()}")
    with contextlib.redirect_stdout(io.StringIO()), ThreadPoolExecutor(len(checks)) as pool:
        results = {name: pool.submit(check) for name, check in checks.items() if name != "data"}
        wait([results["model"]])  # the two share the Hub's client, and its slow import
        results["data"] = pool.submit(_data)
    for name, result in results.items():
        line = str(result.exception() or result.result()).replace(str(Path.home()), "~")
        print(f"{'FAULT' if result.exception() else 'ok':5} {name:10} {line}")
    return int(any(result.exception() for result in results.values()))


def _versions() -> str:
    listed = ", ".join(f"{name} {installed(name) or 'missing'}" for name in _SHOWN)
    faults = []
    keras, keras_hub = installed("keras"), installed("keras-hub")
    if keras and keras_hub and keras >= Version("3.16") and keras_hub.release[:2] <= (0, 32):
        faults.append("this keras-hub cannot be imported beside Keras 3.16 or later")
    if keras_hub and keras_hub < Version("0.30"):
        faults.append("keras-hub before 0.30 cannot load BERT-tiny")
    if installed("nvidia-cudnn-cu12") and installed("nvidia-cudnn-cu13"):
        faults.append("CUDA 12 and 13 have overwritten each other, which setup --gpu mends")
    for need in map(Requirement, metadata.requires("batchlab") or []):
        found = installed(need.name)
        if need.marker is None and not (found and need.specifier.contains(found, prereleases=True)):
            faults.append(f"{need} is needed")
    if faults:
        raise ValueError(f"{listed}: {'; '.join(faults)}. {REINSTALL}")
    return ". ".join([listed, *_clashes()])


def _clashes() -> Iterator[str]:
    """No fault of the learner's, and none for the lessons, but their own code may meet these."""
    if libraries.triton_must_come_first():
        yield (
            f"tensorflow {installed('tensorflow')} crashes Python if imported before triton "
            f"{installed('triton')}: setup imports triton first, so do that in your own code too"
        )
    if libraries.datasets_wants_video_reader():
        yield (
            f"datasets {installed('datasets')} needs a VideoReader that torchvision "
            f"{installed('torchvision')} lacks: setup mends that, and so does datasets 4.8.4"
        )


def _settings() -> str:
    settings.check_variable_names()
    folder = settings.offline_setting()
    return f"device {settings.device_setting()}, size {settings.size_setting()}, offline {folder}"


def _framework(name: str) -> str:
    """In a process of its own, since a broken install can crash or hang on import."""
    command = [sys.executable, "-c", _PROBES[name]]
    try:
        probe = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=PATIENCE_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise ValueError(
            f"did not start within {PATIENCE_SECONDS} s. A first start is slow, so try once more."
        ) from None
    if probe.returncode:
        raise ValueError(f"cannot be imported ({last_words(probe)}). {REINSTALL}")
    *notice, device = probe.stdout.replace("!", "").split()
    wanted = settings.device_setting()
    if name == "torch" and wanted in ("cuda", "mps") and device != wanted:
        remedy = "Unset BATCHLAB_DEVICE, or see docs/setup.md."
        raise ValueError(" ".join([f"has no working {wanted} device. {remedy}", *notice]))
    return " ".join([f"imports, and its best device is {device}.", *notice])


def _disk() -> str:
    free = min(shutil.disk_usage(place).free for place in (Path.home(), Path.cwd())) / 1e9
    if free < GIGABYTES_NEEDED:
        raise ValueError(f"{free:.1f} GB is free. Make room for {GIGABYTES_NEEDED} GB.")
    return f"{free:.0f} GB free"


def _model() -> str:
    name = settings.model_setting()
    if not (folder := settings.offline_setting()):
        return _source_of(name)
    absent = contents.never_fetched(folder, contents.LANGUAGE_MODELS)
    _refuse_unreadable(folder, offline.unreadable_models(folder / "models", absent))
    own = f"{_source_of(name)}. " if Path(name).is_dir() else ""
    if absent:
        return f"{own}{contents.shortfall(folder, absent)} The other models load. {contents.TOP_UP}"
    return f"{own}every model and tokenizer loads from {folder}"


def _source_of(name: str) -> str:
    if local_file(name, WEIGHTS):
        return f"{name} is on this machine"
    try:
        free = hub.probe(name)
    except Exception as error:  # the Hub's client raises its HTTP library's errors and its own
        raise ValueError(
            f"{name} is not here and cannot be downloaded ({first_line(error)}). Check "
            "BATCHLAB_MODEL and your connection, or set BATCHLAB_OFFLINE to a prefetched folder."
        ) from None
    return f"{name} will be downloaded{'' if free else _AFTER_A_WAIT}"


def _data() -> str:
    source = settings.data_setting()
    if source == "sample":
        return "every corpus is in the synthetic sample"
    if source not in ("auto", "hub"):
        root, absent = Path(source), corpora.absent_from(Path(source))
        for hub_id in corpora.hub_ids_without(absent):
            corpora.in_folder(root, hub_id)
        _refuse_unreadable(root, offline.unreadable_corpora(root, absent))
        if absent:
            return f"{contents.shortfall(root, absent)} The other corpora load."
        return f"every corpus loads from {source}"
    if not (missing := list(filter(corpora.missing_from_cache, corpora.HUB_IDS))):
        return "every corpus is on this machine"
    try:
        free = all(hub.probe(hub_id, "dataset") for hub_id in missing)
    except Exception as error:
        failure = f"the Hub does not give every corpus ({first_line(error)})"
        if source == "hub":
            raise ValueError(f"{failure}. Check your connection, or unset BATCHLAB_DATA.") from None
        return f"{failure}, so lessons will use the synthetic sample for those not cached"
    return f"every corpus is in the Hub{'' if free else _AFTER_A_WAIT}"


def _refuse_unreadable(folder: Path, faults: dict[str, str]) -> None:
    if faults:
        listed = "; ".join(f"{name} ({cause})" for name, cause in faults.items())
        raise ValueError(
            f"{folder} does not give {listed}. Copy it again, or run batchlab prefetch to mend it."
        )
