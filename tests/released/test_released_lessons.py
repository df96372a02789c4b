"""A learner's old copy runs on today's package. `tools.released_lessons` runs the other lessons."""

import nbformat
import pytest

from tools import released_lessons
from tools.execution import ROOT, execute, lesson_paths
from tools.released_lessons import RELEASES, code_of, lessons_of, lessons_to_run

# A shallow clone is not skipped, but fails: CI must never pass for lack of the history.
if not (ROOT / ".git").exists():
    pytest.skip("needs a git clone, which holds the released lessons", allow_module_level=True)


def audited_lessons():
    try:
        return [lesson for lesson in lessons_to_run() if lesson.calls_audit]
    except ValueError:  # the next test reports it; raising here would stop the whole suite
        return []


def test_the_code_of_every_released_lesson_is_run_exactly_once():
    current = [code_of(nbformat.read(path, as_version=4)) for path in lesson_paths()]
    run = current + [code_of(lesson.notebook) for lesson in lessons_to_run()]
    released = [lesson for commit in RELEASES for lesson in lessons_of(commit)]
    assert all(run.count(code_of(lesson.notebook)) == 1 for lesson in released)
    first_release = [lesson for lesson in released if lesson.commit == RELEASES[0]]
    assert len(first_release) == 15
    assert [lesson.name[:2] for lesson in first_release if lesson.calls_audit] == ["13", "14"]


def test_a_commit_that_the_clone_lacks_is_an_error_with_a_remedy(monkeypatch):
    monkeypatch.setattr(released_lessons, "RELEASES", ["0" * 40])
    with pytest.raises(ValueError, match="git fetch --unshallow"):
        lessons_to_run()


@pytest.mark.slow
@pytest.mark.parametrize("lesson", audited_lessons(), ids=str)
def test_a_released_lesson_that_calls_audit_runs(lesson, tmp_path):
    execute(lesson.notebook, tmp_path)
    assert all(cell.execution_count for cell in lesson.notebook.cells if cell.cell_type == "code")
