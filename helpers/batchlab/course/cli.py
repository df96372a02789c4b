"""The `batchlab` command."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from batchlab.course import settings
from batchlab.course.doctor import REINSTALL, doctor
from batchlab.course.prefetch import prefetch


def main(arguments: Sequence[str] | None = None) -> int:
    ours, for_jupyter = _split(list(sys.argv[1:] if arguments is None else arguments))
    options = _parser().parse_args(ours)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a Windows code page cannot spell every path
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if options.command == "lab":
            return _lab(options.folder, for_jupyter)
        if options.command == "doctor":
            return doctor()
        if options.command == "prefetch":
            prefetch(options.folder)
        else:
            _copy(options.folder, options.repository, options.solutions)
    except ValueError as error:
        print(error, file=sys.stderr)
        return 2
    except OSError as error:
        print(f"{error}. Choose a folder that you can write to, with room in it.", file=sys.stderr)
        return 2
    except ModuleNotFoundError as error:
        library = (error.name or str(error)).partition(".")[0]
        lack = f"batchlab {options.command} needs {library}, which is not installed."
        print(lack, REINSTALL, file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted. Run the same command again to finish.", file=sys.stderr)
        return 130
    return 0


def _split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Options of `lab` are JupyterLab's, so the 9000 of `--port 9000` is not taken for a folder."""
    if arguments[:1] != ["lab"] or {"-h", "--help"} & set(arguments):
        return arguments, []
    ours = list(takewhile(lambda argument: not argument.startswith("-"), arguments))
    return ours, arguments[len(ours) :]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="batchlab", description="A course on batching text.")
    commands = parser.add_subparsers(dest="command", required=True)
    copy = commands.add_parser("copy", help="write the lessons to a folder, overwriting nothing")
    copy.add_argument("folder", type=Path)
    copy.add_argument("--repository", metavar="URL", help="where set-up cells get batchlab")
    copy.add_argument("--solutions", action="store_true", help="fill in the exercises")
    lab = commands.add_parser("lab", help="open your copy; later options go to JupyterLab")
    lab.add_argument("folder", type=Path, nargs="?", default=Path("my-lessons"))
    commands.add_parser("doctor", help="check versions, devices, disk, the model and the data")
    gather = commands.add_parser("prefetch", help="gather all downloads, for a room without wifi")
    gather.add_argument("folder", type=Path)
    return parser


def _copy(folder: Path, repository: str | None = None, solutions: bool = False) -> list[Path]:
    from batchlab.course.lessons import copy_lessons

    written, kept = copy_lessons(folder, repository=repository, solutions=solutions)
    print(f"{folder}: wrote {len(written)} lessons, and kept {len(kept)} that were there.")
    if kept and (repository or solutions):
        print("The kept lessons are unchanged. Copy to a new folder to give them these options.")
    return sorted(written + kept)


def _lab(folder: Path, jupyter_options: list[str]) -> int:
    settings.check_variable_names()
    settings.device_setting(), settings.size_setting()
    # Kernels start in the lessons' folder, where a relative path would mean something else.
    os.environ["BATCHLAB_DATA"] = settings.data_setting()
    os.environ["BATCHLAB_MODEL"] = settings.model_setting()
    os.environ["BATCHLAB_OFFLINE"] = str(settings.offline_setting() or "")

    from batchlab.course.jupyter_lab import run_lab

    run_lab(_copy(folder)[0], jupyter_options)
    return 0
