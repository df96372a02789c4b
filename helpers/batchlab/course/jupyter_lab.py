"""Running JupyterLab so that a learner's work is not lost."""

import asyncio
import json
import os
import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING, cast

from jupyterlab.commands import get_app_dir
from jupyterlab.labapp import LabApp
from jupyterlab_server.settings_utils import _get_overrides

if TYPE_CHECKING:
    from tornado.platform.asyncio import BaseAsyncIOLoop

AUTOSAVE_SECONDS = 5  # JupyterLab's own 120 loses the answer of a learner who stops it soon after
LAST_SAVE_SECONDS = 10
DEFAULTS: dict[str, dict[str, int | bool]] = {
    "@jupyterlab/docmanager-extension:plugin": {"autosaveInterval": AUTOSAVE_SECONDS},
    # Cells that are run before the kernel has started are skipped, by default without a word.
    "@jupyterlab/notebook-extension:tracker": {"enableKernelInitNotification": True},
}


def run_lab(first_lesson: Path, options: list[str]) -> None:
    """Serves the lesson's folder until the server is stopped."""
    ours = {
        "ServerApp.ip": "127.0.0.1",
        "ServerApp.root_dir": first_lesson.parent.resolve(),
        "ServerApp.allow_root": True,  # containers often have no other user
        "LabApp.default_url": f"/lab/tree/{first_lesson.name}",
    }
    with tempfile.TemporaryDirectory(prefix="batchlab-") as config:
        _change_defaults(Path(config))
        LabApp.launch_instance([*(f"--{k}={v}" for k, v in ours.items()), *options])
        _finish_requests()


def _change_defaults(config: Path) -> None:
    """For this run only. What the user has set still comes first."""
    theirs, _ = _get_overrides(os.path.join(get_app_dir(), "settings"))
    overrides = {plugin: ours | theirs.get(plugin, {}) for plugin, ours in DEFAULTS.items()}
    (config / "labconfig").mkdir()
    (config / "labconfig" / "default_setting_overrides.json").write_text(json.dumps(overrides))
    paths = [os.environ.get("JUPYTER_CONFIG_PATH"), str(config)]
    os.environ["JUPYTER_CONFIG_PATH"] = os.pathsep.join(filter(None, paths))


def _finish_requests() -> None:
    """Jupyter stops even in the middle of a save, whose thread then keeps Python from exiting."""
    from jupyter_server.serverapp import ServerApp

    if not ServerApp.initialized() or not hasattr(server := ServerApp.instance(), "http_server"):
        return  # a subcommand ran, and served nothing
    loop = cast("BaseAsyncIOLoop", server.io_loop).asyncio_loop

    def run_briefly() -> None:  # run_until_complete would raise at a second Ctrl-C
        loop.call_later(0.05, loop.stop)
        loop.run_forever()

    loop.create_task(server.http_server.close_all_connections())
    deadline = time.monotonic() + LAST_SAVE_SECONDS
    while asyncio.all_tasks(loop) and time.monotonic() < deadline:
        run_briefly()
    for task in asyncio.all_tasks(loop):
        task.cancel()
    run_briefly()
