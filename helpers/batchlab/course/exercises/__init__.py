"""The exercises, by name. A module's `EXERCISES` holds the solutions and checks of one subject."""

import importlib
import pkgutil

from batchlab.arguments import one_of
from batchlab.course.exercises.checking import Exercise

_MODULES = [importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)]
NAMES = {found.name: found for module in _MODULES for found in getattr(module, "EXERCISES", ())}


def exercise(name: str) -> Exercise:
    """An exercise, with `check`, `hint` and `solution`."""
    return NAMES[one_of("The exercise", name, sorted(NAMES))]
