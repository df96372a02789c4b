"""The workshop folder: making it, checking it and running from it."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading

import pytest

import batchlab
from batchlab.course.offline import TOKENIZERS
from fake_hub import COMMIT, CONFIGS, DOWN, dataset_files, failing, like_the_hub
from support import python

USE = f"""
import batchlab
settings = batchlab.setup(frameworks=("tensorflow", "torch"))
from transformers import AutoModel, AutoTokenizer
for name in {(batchlab.TINY_BERT, *TOKENIZERS)}:
    assert len(AutoTokenizer.from_pretrained(name)) > 28_000
AutoModel.from_pretrained(settings.checkpoint), batchlab.load_keras_masked_lm(settings.checkpoint)
"""
READ = """
import batchlab, datasets
for name in ("pairs", "acceptability", "sentiment", "intents", "entities", "prose"):
    batchlab.load_corpus(name)
assert len(datasets.load_dataset(batchlab.dataset_path("nyu-mll/glue"), "mrpc")["train"]) == 1500
"""
QUICK_DOCTOR = """
from batchlab.course import doctor
doctor._PROBES.clear()
raise SystemExit(doctor.doctor())
"""
only_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")


def run(home, hub, *arguments, **variables):
    fresh = {"HF_HOME": home, "HF_ENDPOINT": hub, "HF_UPDATE_DOWNLOAD_COUNTS": "0"}
    return python(*arguments, **fresh | {"BATCHLAB_DATA": ""} | variables)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def one_line(stderr):
    (line,) = stderr.splitlines()
    return line


def test_a_folder_is_finished_used_checked_and_mended(serve, tmp_path):
    stick, home, requests = tmp_path / "stick", tmp_path / "home", []
    prefetch = ("-m", "batchlab", "prefetch")
    stopped = run(home, serve(failing(DOWN, "vocab.txt")), *prefetch, stick)
    assert stopped.returncode == 2 and "same command again" in one_line(stopped.stderr)
    down = serve(lambda path: requests.append(path) or DOWN)
    early = run(home, down, "-c", "import batchlab; batchlab.setup()", BATCHLAB_OFFLINE=stick)
    assert "not a finished folder" in early.stderr

    finished = run(home, serve(failing(DOWN, "vocab.txt", times=1)), *prefetch, stick)
    assert finished.returncode == 0, finished.stderr
    assert not any(path.is_symlink() for path in stick.rglob("*"))
    glue = stick / "corpora" / "nyu-mll" / "glue"
    assert "config_name: ax" not in (glue / "README.md").read_text() and not (glue / "ax").exists()
    stick = stick.rename(tmp_path / "moved")
    used = run(home, down, "-c", USE + READ, BATCHLAB_OFFLINE=stick)
    assert used.stdout.count(f"from {stick}") == 7 and used.returncode == 0, used.stderr

    whole = contents(stick / "corpora" / "nyu-mll" / "glue" / "cola")
    next(stick.glob("models/*uncased_L-2*/snapshots/*/vocab.txt")).unlink()
    next(stick.glob("models/*base-cased/snapshots/*/tokenizer_config.json")).unlink()
    next(stick.glob("models/*gpt2/snapshots/*/tokenizer.json")).write_text('{"cut sh')
    next(iter(whole)).write_text('{"cut sh')
    checked = run(home, down, "-c", QUICK_DOCTOR, BATCHLAB_OFFLINE=stick)
    model, data = checked.stdout.splitlines()[-2:]
    assert model.startswith("FAULT") and "has 5 of 30,522 tokens" in model
    assert "tokenizer_config.json is missing" in model and "gpt2 (" in model
    assert data.startswith("FAULT") and "give acceptability (" in data and "pairs" not in data
    assert checked.returncode == 1 and requests == []

    mended = run(home, serve(like_the_hub), *prefetch, stick)
    assert mended.returncode == 0 and "Fetching openai-community/gpt2 again" in mended.stdout
    assert contents(stick / "corpora" / "nyu-mll" / "glue" / "cola") == whole


def test_a_folder_of_the_first_release_is_read_and_left_as_it_is(serve, tmp_path):
    """That release kept each README whole, beside the files of the course's configs alone."""
    stick, kept = tmp_path / "stick [1]", "README.md cola mrpc sst2 default wikitext-2-raw-v1"
    for hub_id in CONFIGS:
        root = stick / "corpora" / hub_id
        for name, content in dataset_files(hub_id).items():
            if name.partition("/")[0] in kept.split():
                record = root / ".cache" / "huggingface" / "download" / f"{name}.metadata"
                for path, written in {root / name: content, record: COMMIT.encode()}.items():
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(written)
    (stick / "prefetched.json").write_text(json.dumps({"format": 1, "corpora": True}))
    before = contents(stick)
    used = run(tmp_path / "home", serve(failing(DOWN)), "-c", READ, BATCHLAB_OFFLINE=stick)
    assert used.returncode == 0 and used.stdout.count(f"from {stick}") == 7, used.stderr
    assert contents(stick) == before


def test_corpora_that_never_load_leave_the_folder_unfinished(monkeypatch, tmp_path, capsys):
    from batchlab.course import cli, offline
    from batchlab.course.bundled import SAMPLE

    source = shutil.copytree(SAMPLE, tmp_path / "source")
    (source / "flaitenberger/wnut_17/default/validation.jsonl").unlink()
    monkeypatch.setenv("BATCHLAB_DATA", str(source))
    monkeypatch.setattr(offline, "models_needed", dict)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_SYMLINKS", False)
    assert cli.main(["prefetch", str(tmp_path / "stick")]) == 2
    assert "does not give entities (" in one_line(capsys.readouterr().err)
    assert not (tmp_path / "stick" / "prefetched.json").exists()


@only_posix
def test_ctrl_c_is_one_line(serve, tmp_path):
    asked, over = threading.Event(), threading.Event()
    hub = serve(lambda _: asked.set() or (over.wait(300) and DOWN))
    command = [sys.executable, "-m", "batchlab", "prefetch", tmp_path]
    process = subprocess.Popen(
        command,
        env=os.environ | {"HF_ENDPOINT": hub},
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # course.py ignores it
    )
    assert asked.wait(120)
    process.send_signal(signal.SIGINT)
    assert one_line(process.communicate()[1]).startswith("Interrupted. Run the same command")
    assert process.returncode == 130
    over.set()


@only_posix
def test_a_folder_with_no_room_or_no_way_in_is_one_line(serve, tmp_path):
    no_room = "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (10**6, 10**6)); "
    command = "import sys; from batchlab.course.cli import main; sys.exit(main())"
    (tmp_path / "file").touch()
    for limit, folder in ((no_room, tmp_path / "stick"), ("", tmp_path / "file" / "stick")):
        result = run(tmp_path, serve(like_the_hub), "-c", limit + command, "prefetch", folder)
        assert result.returncode == 2 and str(folder) in result.stderr
        assert "Choose a folder that you can write to, with room" in one_line(result.stderr)
