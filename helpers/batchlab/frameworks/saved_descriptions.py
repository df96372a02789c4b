"""`batchlab.json`: what a saved model is for, and which of several folders holds the one meant."""

from __future__ import annotations

import glob
import json
import time
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from batchlab.arguments import first_line, one_of
from batchlab.files.opening import PathLike
from batchlab.frameworks.saved_heads import SAVED_TASKS
from batchlab.tasks import TASKS

FORMAT = 1
DESCRIPTION = "batchlab.json"
FIELDS = ("task", "label_names", "max_length", "pairs", "scale")
OPTIONAL_FIELDS = ("trained_on", "demo")
MOST_NAMES_SHOWN = 12


def read_description(folder: Path) -> dict[str, Any]:
    try:
        stored = json.loads((folder / DESCRIPTION).read_bytes())
        if (version := stored["format"]) == FORMAT:
            one_of("task", stored["task"], SAVED_TASKS)
            present = [name for name in OPTIONAL_FIELDS if name in stored]
            return {name: stored[name] for name in (*FIELDS, *present)}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise damaged(folder, f"{DESCRIPTION} gave {first_line(error)}") from None
    raise ValueError(
        f"{folder} has format {version!r}, and this batchlab reads {FORMAT}. Upgrade batchlab."
    )


def damaged(folder: Path, cause: str) -> ValueError:
    return ValueError(f"The saved model in {folder} is not whole ({cause}). Copy or save it again.")


def summary(described: Mapping[str, Any]) -> str:
    """Enough for a person to tell one model from another."""
    source = described.get("trained_on") or ("example data" if described.get("demo") else None)
    parts = [f"trained on {source}" if source else "training file not recorded"]
    if described.get("demo"):
        parts[0] = f"a demo, {parts[0]}"
    parts.append(f"task: {described['task']}")
    if names := described["label_names"]:
        more = len(names) - MOST_NAMES_SHOWN
        shown = ", ".join(map(str, names[:MOST_NAMES_SHOWN]))
        parts.append(f"classes: {shown}" + (f" and {more} more" if more > 0 else ""))
    return "; ".join(parts)


def find_model(within: PathLike = ".", *, chat: bool = False) -> Path:
    """Find the folder of the one saved model. A demo counts only if there is nothing else.

    Args:
        within: The folder to look in.
        chat: Whether to look for chat models, or for all others.

    Returns:
        The model's folder.

    Raises:
        ValueError: If there is no model, or there are several. It lists them.

    Example:
        >>> import batchlab, transformers
        >>> model = transformers.BertForSequenceClassification.from_pretrained(batchlab.TINY_BERT)
        >>> tokenizer = transformers.AutoTokenizer.from_pretrained(batchlab.TINY_BERT)
        >>> facts = {"task": "classify", "max_length": 64, "label_names": ["bad", "good"]}
        >>> folder = batchlab.save_model("my-model", model, tokenizer, **facts)
        >>> batchlab.find_model().name
        'my-model'
    """
    parent = Path(within).expanduser()
    own: dict[Path, str] = {}
    demos: dict[Path, str] = {}
    for folder in _oldest_first(parent, "*"):
        try:
            described = read_description(folder)
        except ValueError as error:  # it may be the one that is meant
            own[folder] = str(error)
            continue
        if TASKS[described["task"]].writes_text == chat:
            (demos if described.get("demo") else own)[folder] = summary(described)
    found = own or demos
    if len(found) == 1:
        return next(iter(found))
    if not found:
        raise ValueError(
            f"There is no saved {'chat ' * chat}model in {parent.resolve()}. Train one first, or "
            "if yours is elsewhere or from an older lesson, set MODEL to its folder."
        )
    lines = [f'  "{folder}" ({_saved_at(folder)}): {text}' for folder, text in found.items()]
    raise ValueError(
        "Which model do you mean? Set MODEL to one of these folders, and run the cells again.\n"
        + "\n".join(lines)
    )


def warn_of_numbered_models(folder: Path) -> None:
    """Older lessons load "my-model" by default, and their demo took that name first."""
    if others := _oldest_first(folder.parent, f"{glob.escape(folder.name)}-[0-9]*"):
        warnings.warn(
            f"{folder} does not record its training file, and may be a lesson's demo. Check that "
            f"you do not mean {' or '.join(map(str, others))}.",
            stacklevel=3,
        )


def _oldest_first(parent: Path, pattern: str) -> list[Path]:
    files = [file for file in parent.glob(f"{pattern}/{DESCRIPTION}") if file.is_file()]
    return [file.parent for file in sorted(files, key=lambda file: (file.stat().st_mtime, file))]


def _saved_at(folder: Path) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime((folder / DESCRIPTION).stat().st_mtime))
