"""An answer outlives the server, in a real JupyterLab."""

import contextlib
import json
import shutil
import sys
import time
import urllib.request
from pathlib import Path

import nbformat
import pytest
from jupyterlab.commands import get_app_dir

from batchlab.course import jupyter_lab
from batchlab.course.jupyter_lab import AUTOSAVE_SECONDS
from tools.serving import PATIENCE_SECONDS, running_lab

pytestmark = pytest.mark.slow
LAB = [sys.executable, "-m", "batchlab", "lab", "--LabApp.news_url=None"]
LAB += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
LAB += ["--LabApp.extension_manager=readonly"]
PLUGIN = "@jupyterlab/docmanager-extension:plugin"
# JupyterLab's own save, after two minutes, then never comes, however slow or quick the machine is.
NO_LONG_TIMERS = """
const real = window.setTimeout;
window.setTimeout = (work, ms, ...rest) => ms >= 100000 ? 0 : real(work, ms, ...rest);
"""
STOP_WHILE_SAVING = """
import time

import nbformat
from jupyter_server.serverapp import ServerApp

def stop_and_then_write(*arguments, write=nbformat.write, **options):
    for _ in range(2):  # an impatient learner
        ServerApp.instance().stop()
        time.sleep(0.5)
    write(*arguments, **options)

nbformat.write = stop_and_then_write
"""


def test_an_answer_is_saved_with_no_key_pressed_for_it(page, tmp_path):
    lesson = tmp_path / "my-lessons" / "00_start_here.ipynb"
    with running_lab(*LAB, folder=tmp_path) as address:
        page.add_init_script(NO_LONG_TIMERS)
        page.goto(address)
        page.locator(".jp-CodeCell .cm-content").first.click()
        page.keyboard.insert_text("my_answer = 42")
        deadline = time.monotonic() + PATIENCE_SECONDS
        while b"my_answer" not in lesson.read_bytes() and time.monotonic() < deadline:
            page.wait_for_timeout(250)
        page.screenshot(path=tmp_path / "saved.png")
    assert "my_answer = 42" in lesson.read_text("utf-8")


def test_a_server_stopped_in_the_middle_of_a_save_finishes_it_and_exits(tmp_path):
    (config := tmp_path / "stop.py").write_text(STOP_WHILE_SAVING)
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("my_answer = 42")])
    body = json.dumps({"type": "notebook", "content": notebook}).encode()
    with running_lab(*LAB, f"--config={config}", folder=tmp_path) as address:
        url = address.replace("/lab/tree/", "/api/contents/")
        with contextlib.suppress(ConnectionError):
            urllib.request.urlopen(urllib.request.Request(url, body, method="PUT"), timeout=60)
    lessons = tmp_path / "my-lessons"
    assert nbformat.read(lessons / "00_start_here.ipynb", 4).cells == notebook.cells
    assert not list(lessons.glob(".~*"))  # Jupyter's copy of the file as it was before


@pytest.mark.parametrize("place", ["settings", "defaults"])
def test_the_learner_s_own_interval_is_kept(tmp_path, monkeypatch, place):
    own = {"autosaveInterval": 600}
    if place == "settings":
        file = tmp_path / "@jupyterlab" / "docmanager-extension" / "plugin.jupyterlab-settings"
        monkeypatch.setenv("JUPYTERLAB_SETTINGS_DIR", str(tmp_path))
    else:
        file = tmp_path / "labconfig" / "default_setting_overrides.json"
        monkeypatch.setenv("JUPYTER_CONFIG_PATH", str(tmp_path))
    file.parent.mkdir(parents=True)
    file.write_text(written := json.dumps(own if place == "settings" else {PLUGIN: own}))
    with running_lab(*LAB, folder=tmp_path) as address:
        url = address.replace("tree/00_start_here.ipynb", f"api/settings/{PLUGIN}")
        with urllib.request.urlopen(url, timeout=120) as answer:
            served = json.load(answer)
    default = served["schema"]["properties"]["autosaveInterval"]["default"]
    expected = (own, AUTOSAVE_SECONDS) if place == "settings" else ({}, 600)
    assert (served["settings"], default) == expected and file.read_text() == written


def test_an_interval_in_the_installation_s_overrides_is_kept(tmp_path, monkeypatch):
    shutil.copytree(Path(get_app_dir(), "schemas"), tmp_path / "schemas")
    (tmp_path / "settings").mkdir()
    own = {PLUGIN: {"autosaveInterval": 600}}
    (tmp_path / "settings" / "overrides.json").write_text(json.dumps(own))
    monkeypatch.setenv("JUPYTERLAB_DIR", str(tmp_path))
    monkeypatch.setenv("JUPYTER_CONFIG_PATH", "")
    jupyter_lab._change_defaults(tmp_path)
    written = json.loads((tmp_path / "labconfig" / "default_setting_overrides.json").read_text())
    assert written == jupyter_lab.DEFAULTS | {PLUGIN: {}}
