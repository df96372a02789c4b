"""Code written against a release keeps working. The stored file must never change."""

import inspect
import json
import re
from pathlib import Path

import pytest

import batchlab
import surface
from batchlab.auditing import FAULTS
from batchlab.course.corpora import CORPORA
from batchlab.course.settings import VARIABLES
from support import python

RELEASED = json.loads((Path(__file__).parent / "stored" / "surface_0.1.json").read_text())
COMMANDS = {
    "-m batchlab copy": ["folder", "--repository", "--solutions"],
    "-m batchlab lab": ["folder"],
    "-m batchlab doctor": [],
    "-m batchlab prefetch": ["folder"],
    "course.py lab": ["--folder"],
    "course.py test": ["--real", "--device", "cpu", "cuda", "mps"],
    "course.py setup": ["--gpu"],
}


@pytest.mark.parametrize("name", RELEASED["signatures"])
def test_every_released_call_still_binds(name):
    assert name in batchlab.__all__
    old, new = RELEASED["signatures"][name], surface.signatures([name])[name]
    if isinstance(old, str):
        assert new == old
        return
    by_position = [parameter for parameter in old if parameter[1] == "POSITIONAL_OR_KEYWORD"]
    assert new[: len(by_position)] == by_position
    now = {parameter: (kind, default) for parameter, kind, default in new}
    for parameter, kind, default in old:
        now_kind, now_default = now.pop(parameter)
        assert now_kind == kind and default in (None, now_default), parameter
    assert all(default is not None for _, default in now.values()), "a new argument is required"


def test_released_objects_keep_their_members(tokenizer):
    for name, found in surface.objects(tokenizer).items():
        assert set(RELEASED["members"][name]) <= set(dir(found)), name


def test_exercises_settings_corpora_and_codes_keep_their_names():
    for name, parameters in RELEASED["exercises"].items():
        exec(batchlab.exercise(name).solution_source, names := {})
        assert list(inspect.signature(names[name]).parameters) == parameters
    for kind, now in {"settings": VARIABLES, "corpora": CORPORA, "codes": FAULTS}.items():
        assert set(RELEASED[kind]) <= set(now)


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.slow
def test_commands_keep_their_options(command):
    result = python(*command.split(), "--help")
    assert result.returncode == 0 and set(COMMANDS[command]) <= set(
        re.findall(r"[\w-]+", result.stdout)
    )


def test_a_seed_gives_the_released_batches_and_states(tokenizer):
    assert surface.digests(tokenizer) == RELEASED["batches"]
