"""Where the lessons and the sample are: inside an installed wheel, or beside a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
_ROOT = _PACKAGE / "_bundled" if (_PACKAGE / "_bundled").is_dir() else _PACKAGE.parents[1]

LESSONS = _ROOT / "notebooks"
SAMPLE = _ROOT / "data"
