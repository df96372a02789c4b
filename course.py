#!/usr/bin/env python3
"""Install the course into .venv when needed, then open it or test it.

Standard library only, and syntax that an old Python can parse, so that it can say it is too old.
"""

import argparse
import hashlib
import os
import signal
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
STAMP = VENV / "batchlab-installed"
SUPPORTED = [(3, 11), (3, 12), (3, 13)]


class CourseError(Exception):
    """A fault that the learner can mend, told without a traceback."""


def check_python() -> None:
    major, minor = sys.version_info[:2]
    if (major, minor) not in SUPPORTED:
        raise CourseError(
            f"This is Python {major}.{minor}, and the course's libraries need 3.11, 3.12 or 3.13. "
            "Install one of those and run it by name, as in: python3.12 course.py lab"
        )


def wanted_stamp() -> str:
    """Changes when the dependencies do, or when the folder moves and its links break."""
    digest = hashlib.sha256(os.fsencode(ROOT))
    for name in ("pyproject.toml", "constraints.txt"):
        digest.update((ROOT / name).read_bytes())
    return digest.hexdigest()


def make_environment() -> None:
    if PYTHON.exists():
        probe = subprocess.run([str(PYTHON), "-m", "pip", "--version"], capture_output=True)
        if probe.returncode == 0:
            return
    try:
        venv.create(VENV, clear=True, with_pip=True, symlinks=os.name != "nt")
    except (OSError, subprocess.CalledProcessError, SystemExit) as error:
        raise CourseError(
            f"Python could not make {VENV} ({error}). Check that the folder can be written; "
            "on Debian and Ubuntu, install the package python3-venv."
        ) from error


def install(gpu: bool = False) -> None:
    if not gpu and PYTHON.exists() and STAMP.exists() and STAMP.read_text() == wanted_stamp():
        return
    print("Installing the course into .venv. The first time takes several minutes.", flush=True)
    # The stamp is written last, so an install that is cut short is taken up by the next run.
    STAMP.unlink(missing_ok=True)
    make_environment()
    project = ".[dev,gpu]" if gpu else ".[dev]"
    pip = [str(PYTHON), "-m", "pip", "install", "--use-pep517"]  # or seqeval may not build
    pip += ["-c", "constraints.txt", "-e", project]
    if subprocess.call(pip, cwd=ROOT) != 0:
        raise CourseError(
            "The install stopped; pip gives the cause above. Check the network and the free "
            "disk space, then run the same command again to finish it."
        )
    STAMP.write_text(wanted_stamp())


def run_module(*arguments: str) -> int:
    environment = dict(os.environ)
    environment["PATH"] = str(PYTHON.parent) + os.pathsep + environment.get("PATH", "")
    for name in ("BATCHLAB_DATA", "BATCHLAB_MODEL", "BATCHLAB_OFFLINE"):
        # Lessons run in another folder, where a relative path would mean something else.
        value = environment.get(name, "")
        if value not in ("", "hub", "sample") and Path(value).is_dir():
            environment[name] = str(Path(value).resolve())
    child = subprocess.Popen([str(PYTHON), "-m", *arguments], cwd=ROOT, env=environment)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the child, which decides
    signal.signal(signal.SIGTERM, lambda *_: child.terminate())
    return child.wait()


def main() -> int:
    parser = argparse.ArgumentParser(description="Open or test the batchlab course.")
    jobs = parser.add_subparsers(dest="job")
    lab = jobs.add_parser("lab", help="open your copy of the lessons; options go to JupyterLab")
    lab.add_argument("--folder", type=Path, default=ROOT / "my-lessons", help="where that copy is")
    test = jobs.add_parser("test", help="run the tests; other options go to pytest")
    test.add_argument("--real", action="store_true", help="run the lessons on the real corpora")
    test.add_argument("--device", choices=["cpu", "cuda", "mps"], help="where the lessons run")
    setup = jobs.add_parser("setup", help="only install")
    setup.add_argument("--gpu", action="store_true", help="add TensorFlow's CUDA libraries")
    options, others = parser.parse_known_args()
    if options.job is None or (options.job == "setup" and others):
        parser.error("choose one of: lab, test, setup, setup --gpu")
    try:
        check_python()
        install(gpu=options.job == "setup" and options.gpu)
    except CourseError as error:
        print(error, file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("\nInterrupted. Run the same command again to finish the install.", file=sys.stderr)
        return 130
    if options.job == "lab":
        return run_module("batchlab", "lab", str(options.folder.resolve()), *others)
    if options.job == "test":
        device = ["--device", options.device] if options.device else []
        return run_module("pytest", "--real" if options.real else "--nbval", *device, *others)
    print("The course is installed.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
