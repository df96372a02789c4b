import re

import pytest

import batchlab
from batchlab.course import doctor
from batchlab.course.checkpoints import checkpoint_file
from batchlab.course.offline import TOKENIZERS
from fake_hub import like_the_hub
from support import python

USE = f"""
import batchlab
settings = batchlab.setup(frameworks=("tensorflow", "torch"))
from transformers import AutoModel, AutoTokenizer
for name in {(batchlab.TINY_BERT, *TOKENIZERS)}:
    assert len(AutoTokenizer.from_pretrained(name)) > 28_000
AutoModel.from_pretrained(settings.checkpoint), batchlab.load_keras_masked_lm(settings.checkpoint)
for name in ("pairs", "acceptability", "sentiment", "intents", "entities", "prose"):
    batchlab.load_corpus(name)
"""


def with_models(request):
    """Serves the models from this machine's cache too."""
    if "datasets/" in request:
        return like_the_hub(request)
    from huggingface_hub import try_to_load_from_cache

    headers = {"X-Repo-Commit": "a" * 40}
    found = re.match(r"/(.+)/resolve/[^/]+/([^?]+)", request)
    path = found and try_to_load_from_cache(*found.groups())
    if not isinstance(path, str):
        return 404, headers | {"X-Error-Code": "EntryNotFound"}, b""
    with open(path, "rb") as file:
        return 200, headers | {"ETag": f'"{abs(hash(path))}"'}, file.read()


def test_an_interrupted_prefetch_is_finished_and_then_needs_no_request(serve, tmp_path):
    from transformers import AutoTokenizer

    for name in (batchlab.TINY_BERT, *TOKENIZERS):
        AutoTokenizer.from_pretrained(name), checkpoint_file(name, "config.json")
    checkpoint_file(batchlab.TINY_BERT, "model.safetensors")
    stick, fresh = tmp_path / "stick", {"HF_HOME": tmp_path / "home", "BATCHLAB_DATA": ""}
    failing = serve(lambda path: (404, {}, b"") if "wnut" in path else with_models(path))
    stopped = python("-m", "batchlab", "prefetch", stick, HF_ENDPOINT=failing, **fresh)
    assert stopped.returncode == 2 and "same command again" in stopped.stderr
    early = python("-c", "import batchlab; batchlab.setup()", BATCHLAB_OFFLINE=stick, **fresh)
    assert "not a finished folder" in early.stderr

    finished = python("-m", "batchlab", "prefetch", stick, HF_ENDPOINT=serve(with_models), **fresh)
    assert finished.returncode == 0, finished.stderr
    assert not any(path.is_symlink() for path in stick.rglob("*"))
    moved, requests = stick.rename(tmp_path / "moved"), []
    down = serve(lambda path: requests.append(path) or (503, {}, b""))
    used = python("-c", USE, HF_ENDPOINT=down, BATCHLAB_OFFLINE=moved, **fresh)
    assert used.stdout.count(f"from {moved}") == 6 and requests == [], used.stderr


@pytest.fixture
def quick_probes(monkeypatch):
    monkeypatch.setattr(doctor, "_PROBES", {"torch": "print(0)", "tensorflow": "print(0)"})


def test_doctor_finds_no_fault_here(monkeypatch, capsys):
    batchlab.setup()
    monkeypatch.setattr(doctor, "PATIENCE_SECONDS", 600)  # a busy machine is no fault
    assert doctor.doctor() == 0
    lines = capsys.readouterr().out.splitlines()[1:]
    assert [line.split()[:2] for line in lines] == [
        ["ok", name]
        for name in ("versions", "settings", "torch", "tensorflow", "disk", "model", "data")
    ]


def test_doctor_gives_each_fault_with_its_remedy(quick_probes, monkeypatch, capsys, tmp_path):
    real = doctor.metadata.version
    monkeypatch.setattr(doctor.metadata, "version", lambda n: "3.16.0" if n == "keras" else real(n))
    monkeypatch.setitem(doctor._PROBES, "tensorflow", "import no_such_module")
    monkeypatch.setattr(doctor, "GIGABYTES_NEEDED", 10**9)
    for name, value in {
        "DEVICE": "cuda",
        "SIZE": "big",
        "DATA": tmp_path,
        "MODEL": tmp_path,
    }.items():
        monkeypatch.setenv(f"BATCHLAB_{name}", str(value))
    assert doctor.doctor() == 1
    remedies = ["beside Keras 3.16", "quick, full", "Unset BATCHLAB_DEVICE", "no_such_module"]
    remedies += ["Make room", "Check BATCHLAB_MODEL", "holds no dataset"]
    for line, remedy in zip(capsys.readouterr().out.splitlines()[1:], remedies, strict=True):
        assert line.startswith("FAULT") and remedy in line
