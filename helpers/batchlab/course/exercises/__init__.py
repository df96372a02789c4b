"""The exercises, by name. A module's `EXERCISES` holds the solutions and checks of one subject."""

import importlib
import pkgutil

from batchlab.arguments import one_of
from batchlab.course.exercises.checking import Exercise

_MODULES = [importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)]
NAMES = {found.name: found for module in _MODULES for found in getattr(module, "EXERCISES", ())}


def exercise(name: str) -> Exercise:
    """Return the exercise with this name.

    Args:
        name: The name of the function that a lesson asks you to write.

    Returns:
        The exercise, with the methods `check`, `hint` and `solution`.

    Raises:
        ValueError: If no exercise has this name.

    Example:
        >>> import batchlab
        >>> def count_padding(lengths):
        ...     return sum(max(lengths) - length for length in lengths)
        >>> verdict = batchlab.exercise("count_padding").check(count_padding)
        count_padding: right on all 48 inputs.
        >>> verdict.passed
        True
    """
    return NAMES[one_of("The exercise", name, sorted(NAMES))]
