"""The lessons' own cells under imitations of Apple's GPU, two NVIDIA cards, XLA and Windows.

Each imitation changes what the library finds, or adds the rule that it has there, and leaves the
rest to the real library on the CPU. Scores are not checked, since training is cut short.
"""

import dataclasses
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest
import torch

import batchlab
from tools.build_lessons import read_source
from tools.cell_names import code_cells, tags_of
from tools.distributed import launcher, training_processes

pytestmark = pytest.mark.slow
SHORT_04 = {
    'reviews["train"], 10_000)': 'reviews["train"], 320)\n'
    'reviews["validation"] = settings.subset(reviews["validation"], 64)'
}


def run_lesson(number, device="cpu", *, changes=None, until=None):
    """Runs the cells in this process, up to the one that holds `until`, and returns their names."""
    settings = dataclasses.replace(batchlab.setup(), device=device)
    names = {"batchlab": batchlab, "settings": settings, "Path": Path, "sys": sys}
    cells = code_cells(read_source(number))
    for old, new in (changes or {}).items():
        (cell,) = (cell for cell in cells if old in cell.source)
        cell.source = cell.source.replace(old, new)
    for cell in cells:
        if not {"setup", "score", "exercise"} & set(tags_of(cell)):
            exec(cell.source, names)
        if until and until in cell.source:
            break
    return names


@pytest.fixture
def pretend_devices(monkeypatch):
    """Everything stays on the CPU, and a module remembers the device that it was sent to."""
    move = torch.Tensor.to

    def tensor_to(tensor, *arguments, **options):
        target = options.get("device", arguments[0] if arguments else None)
        pretended = isinstance(target, str) and target in ("mps", "cuda")
        return tensor if pretended else move(tensor, *arguments, **options)

    def module_to(module, device="cpu"):
        for part in module.modules():
            part.sent_to = str(device)
        return module

    monkeypatch.setattr(torch.Tensor, "to", tensor_to)
    monkeypatch.setattr(torch.nn.Module, "to", module_to)
    monkeypatch.setattr(torch.nn.Module, "cpu", module_to)


@pytest.fixture
def mps(pretend_devices, monkeypatch):
    """Attention that needs no gradient goes to a kernel of Apple's, which has no dropout."""
    attend, running = torch.nn.functional.scaled_dot_product_attention, {}

    def refusing(query, *others, dropout_p=0.0, **options):
        if running["on"] == "mps" and dropout_p and not query.requires_grad:
            raise NotImplementedError(
                "scaled_dot_product_attention for MPS does not support dropout."
            )
        return attend(query, *others, dropout_p=dropout_p, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", refusing)
    with torch.nn.modules.module.register_module_forward_pre_hook(
        lambda module, _: running.update(on=getattr(module, "sent_to", "cpu"))
    ):
        yield


@pytest.fixture
def two_gpus(pretend_devices, monkeypatch):
    """`Trainer` counts the cards and takes to `DataParallel`, which gives each half of a batch."""

    def scatter_and_gather(parallel, **batch):
        halves = zip(*(values.chunk(2) for values in batch.values()), strict=True)
        outputs = [parallel.module(**dict(zip(batch, half, strict=True))) for half in halves]
        joined = {k: torch.cat([torch.atleast_1d(out[k]) for out in outputs]) for k in outputs[0]}
        return type(outputs[0])(**joined)

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.nn.DataParallel, "forward", scatter_and_gather)


def test_lesson_04_on_mps(mps):
    names = run_lesson("04", "mps", changes=SHORT_04, until="reloaded_agrees")
    assert names["wobble"] > 1e-3 and names["reloaded_agrees"]
    with pytest.raises(NotImplementedError, match="does not support dropout"):
        names["logits_of"](names["model"].train())


def test_lesson_04s_trainer_takes_the_loops_steps_on_two_gpus(two_gpus):
    names = run_lesson("04", "cuda", changes=SHORT_04, until="trainer.train()")
    assert names["arguments"].n_gpu == 2
    assert names["trainer"].state.global_step == len(names["losses"]) == 10


def test_lesson_10s_trainers_get_whole_batches_on_two_gpus(two_gpus, tf):
    names = run_lesson("10", "cuda", until="BatchesTrainer(model")
    assert max(height for height, _ in names["shapes"]["Trainer"]) == 32
    assert len(names["seen"]) == 3 * len(names["few"])


def test_lesson_05_keeps_xla_off_where_keras_would_turn_it_on(tf, monkeypatch):
    found = [*tf.config.list_physical_devices(), tf.config.PhysicalDevice("GPU:0", "GPU")]
    listing = tf.config.list_physical_devices
    monkeypatch.setattr(
        tf.config, "list_physical_devices", lambda k=None: listing(k) if k else found
    )
    short = {"test_size=0.2": "train_size=32, test_size=16", "EPOCHS = 3": "EPOCHS = 1"}
    names = run_lesson("05", changes=short, until="reloaded_agrees")
    assert names["keras"].Model(names["model"].input, names["model"].output).jit_compile
    assert not any(names[model].jit_compile for model in ("model", "looped", "reloaded"))
    assert names["reloaded_agrees"]


@pytest.mark.skipif(psutil.WINDOWS, reason="Stop is pressed with a POSIX signal")
def test_stop_ends_lesson_12s_ranks_where_terminate_kills_at_once(tmp_path, monkeypatch):
    """On Windows, `terminate` is `kill`."""
    monkeypatch.setattr(subprocess.Popen, "terminate", subprocess.Popen.kill)
    monkeypatch.setattr(psutil.Process, "terminate", psutil.Process.kill)
    monkeypatch.chdir(tmp_path)
    torchrun = launcher()
    Path("train.py").write_text(
        "import os, pathlib, time\n"
        "pathlib.Path('started-' + os.environ['RANK']).touch()\n"
        "time.sleep(30)\n"
        "pathlib.Path('trained-on').touch()\n"
    )

    def press_stop():
        while len(list(tmp_path.glob("started-*"))) < 2:
            time.sleep(0.05)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=press_stop, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        torchrun()
    assert not training_processes() and not Path("trained-on").exists()
