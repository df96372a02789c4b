"""What the lessons download, and which lessons a folder from an earlier release cannot serve."""

import json
from collections.abc import Collection
from pathlib import Path

from batchlab.course import settings
from batchlab.course.bundled import LESSONS

TOKENIZERS = ("google-bert/bert-base-cased", "openai-community/gpt2")
# A lesson that loads one of these names it in its set-up cell. All are needed with their weights.
LANGUAGE_MODELS = (
    "EleutherAI/pythia-14m",
    "distilbert/distilgpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "google-t5/t5-small",
)
LATER_CORPORA = ("problems",)
# The first release had none of these, so a manifest lists those that its folder holds.
ADDITIONS = (*LANGUAGE_MODELS, *LATER_CORPORA)
TOP_UP = "With a connection, run batchlab prefetch on that folder to add what is missing."


def models_needed() -> dict[str, bool]:
    """Each model that the lessons load by name, and whether they need its weights."""
    trained = [m for m in (settings.TINY_BERT, settings.model_setting()) if not Path(m).is_dir()]
    whole = (*trained, *LANGUAGE_MODELS)
    return {name: name in whole for name in (*trained, *TOKENIZERS, *LANGUAGE_MODELS)}


def never_fetched(folder: Path, names: Collection[str]) -> list[str]:
    """Those of `names` that this prefetched folder was made without. That is not damage."""
    held = settings.manifest_of(folder).get("additions", [])
    return [name for name in names if name in ADDITIONS and name not in held]


def lessons_that_load(names: Collection[str]) -> list[str]:
    """Their numbers, read from the lessons' own code."""
    numbers = []
    for path in sorted(LESSONS.glob("*.ipynb")):
        cells = json.loads(path.read_bytes())["cells"]
        code = "".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
        if any(f'"{name}"' in code for name in names):
            numbers.append(path.name[:2])
    return numbers


def shortfall(folder: Path, names: Collection[str]) -> str:
    """One sentence on what the folder lacks, and the lessons that this rules out."""
    numbers = lessons_that_load(names)
    lessons = f"lesson{'s' * (len(numbers) > 1)} {', '.join(numbers)}"
    return f"{folder} lacks {', '.join(names)}{f', so it cannot serve {lessons}' * bool(numbers)}."


def refuse_never_fetched(names: Collection[str]) -> None:
    if (folder := settings.offline_setting()) and (absent := never_fetched(folder, names)):
        raise ValueError(f"{shortfall(folder, absent)} {TOP_UP} Or unset BATCHLAB_OFFLINE.")
