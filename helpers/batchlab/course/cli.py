"""The `batchlab` command."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from itertools import chain, takewhile
from pathlib import Path

from batchlab.course import settings
from batchlab.course.doctor import REINSTALL, doctor
from batchlab.course.prefetch import prefetch

UPDATE = "--update"
UPDATE_HELP = "get the lessons that have a newer version, and keep yours as NAME-old.ipynb"


def main(arguments: Sequence[str] | None = None) -> int:
    own_arguments, for_jupyter = _split(list(sys.argv[1:] if arguments is None else arguments))
    options = _parser().parse_args(own_arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a Windows code page cannot encode every path
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if options.command == "lab":
            return _lab(options.folder, options.update, for_jupyter)
        if options.command == "doctor":
            return doctor()
        if options.command == "prefetch":
            prefetch(options.folder)
        else:
            _copy(options.folder, options.update, options.repository, options.solutions)
    except ValueError as error:
        print(error, file=sys.stderr)
        return 2
    except OSError as error:
        print(f"{error}. Choose a folder that you can write to, with room in it.", file=sys.stderr)
        return 2
    except ModuleNotFoundError as error:
        library = (error.name or str(error)).partition(".")[0]
        problem = f"batchlab {options.command} needs {library}, which is not installed."
        print(problem, REINSTALL, file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted. Run the same command again to finish.", file=sys.stderr)
        return 130
    return 0


def _split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Separate JupyterLab's options, so that the 9000 of `--port 9000` is not read as a folder."""
    if arguments[:1] != ["lab"] or {"-h", "--help"} & set(arguments):
        return arguments, []
    update = [UPDATE] if UPDATE in arguments else []
    others = [argument for argument in arguments if argument != UPDATE]
    own_arguments = list(takewhile(lambda argument: not argument.startswith("-"), others))
    return own_arguments + update, others[len(own_arguments) :]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="batchlab", description="A course on batching text.")
    commands = parser.add_subparsers(dest="command", required=True)
    copy = commands.add_parser("copy", help="write the lessons to a folder, overwriting nothing")
    copy.add_argument("folder", type=Path)
    copy.add_argument("--repository", metavar="URL", help="where set-up cells get batchlab")
    copy.add_argument("--solutions", action="store_true", help="fill in the exercises")
    lab = commands.add_parser("lab", help="open your copy; later options go to JupyterLab")
    lab.add_argument("folder", type=Path, nargs="?", default=Path("my-lessons"))
    for command in (copy, lab):
        command.add_argument(UPDATE, action="store_true", help=UPDATE_HELP)
    commands.add_parser("doctor", help="check versions, devices, disk, the model and the data")
    fetch = commands.add_parser("prefetch", help="download everything, for offline use")
    fetch.add_argument("folder", type=Path)
    return parser


def _copy(
    folder: Path, update: bool, repository: str | None = None, solutions: bool = False
) -> list[Path]:
    from batchlab.course.lessons import check_copies, copy_lessons, rename_to_old

    # First, so that a bad address is refused before any file is renamed.
    written, kept = copy_lessons(folder, repository=repository, solutions=solutions)
    if update:
        for copy in chain(*check_copies(kept)):
            print(f"Your {copy.name} is now {rename_to_old(copy).name}.")
        written += copy_lessons(folder, repository=repository, solutions=solutions)[0]
        kept = [copy for copy in kept if copy not in written]
    print(f"{folder}: wrote {len(written)} lessons, and kept {len(kept)} that were there.")
    if kept and (repository or solutions):
        print("The kept lessons are unchanged. Copy to a new folder to give them these options.")
    _offer_update(kept)
    return sorted(written + kept)


def _offer_update(copies: list[Path]) -> None:
    from batchlab.course.lessons import check_copies

    outdated, damaged = check_copies(copies)
    lists = {"have a newer version": outdated, "cannot be read as notebooks": damaged}
    for state, found in lists.items():
        if found:
            print(f"These lessons {state}:", *(copy.name for copy in found), sep="\n  ")
    if outdated or damaged:
        print(
            f"To get the current version of each, run this command again with {UPDATE}.\n"
            "Your notebook then stays beside it as NAME-old.ipynb, with all your answers.\n"
            "Your record of passed exercises stays too.",
            flush=True,
        )


def _lab(folder: Path, update: bool, jupyter_options: list[str]) -> int:
    settings.check_variable_names()
    settings.device_setting(), settings.size_setting()
    # Kernels start in the lessons' folder, where a relative path would mean something else.
    os.environ["BATCHLAB_DATA"] = settings.data_setting()
    os.environ["BATCHLAB_MODEL"] = settings.model_setting()
    os.environ["BATCHLAB_OFFLINE"] = str(settings.offline_setting() or "")

    from batchlab.course.jupyter_lab import run_lab

    copies = _copy(folder, update)
    run_lab(copies[0], jupyter_options)
    _offer_update(copies)  # again, since JupyterLab's log has scrolled it out of sight
    return 0
