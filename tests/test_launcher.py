"""course.py, in a folder of its own, with a stand-in for pip so that nothing is installed."""

import sys

import pytest

import course


@pytest.fixture
def pip(tmp_path, monkeypatch):
    """A list of what pip will do on each call: return a status, or raise."""
    for name in ("pyproject.toml", "constraints.txt"):
        (tmp_path / name).write_text("first")
    (tmp_path / "python").touch()
    for name, path in {"ROOT": "", "PYTHON": "python", "STAMP": "stamp"}.items():
        monkeypatch.setattr(course, name, tmp_path / path)
    outcomes = []

    def call(command, cwd):
        assert command[-4:] == ["-c", "constraints.txt", "-e", ".[dev]"]
        if isinstance(outcome := outcomes.pop(0), int):
            return outcome
        raise outcome

    monkeypatch.setattr(course, "make_environment", lambda: None)
    monkeypatch.setattr(course.subprocess, "call", call)
    monkeypatch.setattr(sys, "argv", ["course.py", "setup"])
    return outcomes


def test_an_install_that_stops_is_finished_by_the_next_run(pip, capsys):
    pip += [KeyboardInterrupt, 1, 0]
    assert [course.main() for _ in range(4)] == [130, 2, 0, 0]
    assert not pip and capsys.readouterr().err.count("same command again") == 2


def test_changed_dependencies_are_installed(pip, tmp_path):
    pip += [0, 0]
    course.main()
    (tmp_path / "constraints.txt").write_text("second")
    assert course.main() == 0 and not pip


def test_half_an_environment_is_made_again(tmp_path, monkeypatch):
    python = tmp_path / course.PYTHON.relative_to(course.VENV)
    course.venv.create(tmp_path, with_pip=False)
    monkeypatch.setattr(course, "VENV", tmp_path)
    monkeypatch.setattr(course, "PYTHON", python)
    course.make_environment()
    assert course.subprocess.run([python, "-m", "pip", "--version"]).returncode == 0


@pytest.mark.parametrize("version", [(3, 9, 1), (3, 14, 0)])
def test_an_unsupported_python(pip, monkeypatch, capsys, version):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "version_info", version)
        assert course.main() == 2
    assert f"Python 3.{version[1]}, and the course's libraries need" in capsys.readouterr().err
