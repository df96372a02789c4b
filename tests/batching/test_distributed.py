"""Lesson 12's script under real processes. The lesson itself checks the gradients."""

import ipaddress
import subprocess
from pathlib import Path

import pytest
import torch

from support import numbered, random_lengths
from tools.distributed import launcher, run_and_kill, same_weights, training_processes

pytestmark = pytest.mark.slow


@pytest.fixture
def torchrun(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    numbered(random_lengths(150)).class_encode_column("label").save_to_disk("data")
    return launcher()


def test_a_run_killed_during_a_save_ends_like_an_unbroken_one(torchrun):
    options, broken = ["--steps=14", "--save-every=2"], Path("broken.pt")
    addresses = run_and_kill(torchrun, ["data", broken.name, *options], broken, 1, None)
    assert addresses and all(ipaddress.ip_address(address).is_loopback for address in addresses)
    assert Path("broken.pt.part").exists() and 0 < torch.load(broken)["step"] < 14
    for name in (broken.name, "unbroken.pt"):
        torchrun("data", name, *options)
    assert same_weights(broken, Path("unbroken.pt"))


def test_no_process_outlives_an_error_or_the_time_limit(torchrun):
    numbered([3]).save_to_disk("one-row")
    with pytest.raises(RuntimeError, match="1 rows for 2 ranks"):
        torchrun("one-row", "run.pt", "--steps=1")
    assert not training_processes()
    with pytest.raises(subprocess.TimeoutExpired):
        torchrun("data", "run.pt", "--steps=1000000", seconds=12)
    assert not training_processes()
