"""The lessons' shape, and the checks that guard them. nbval runs the lessons."""

import re
import shutil

import nbformat
import pytest
from bs4 import BeautifulSoup

import batchlab
from batchlab.course.exercises import NAMES
from batchlab.course.lessons import copy_lessons
from support import python
from tools.build_lessons import disagreements
from tools.execution import NOTEBOOKS, execute, lesson_paths, read_lesson

NUMBERS = [path.name[:2] for path in lesson_paths()]


def tagged(notebook, tag):
    return [cell for cell in notebook.cells if tag in cell.metadata.get("tags", [])]


def prose_of(number):
    return "\n".join(c.source for c in read_lesson(number).cells if c.cell_type == "markdown")


@pytest.mark.parametrize("number", NUMBERS)
def test_a_lesson_has_every_part(number):
    notebook, prose = read_lesson(number), prose_of(number)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    outputs = [output for cell in code for output in cell.outputs]
    (setup,) = tagged(notebook, "setup")
    assert setup is code[0]
    common, _, arguments = setup.source.partition("batchlab.setup(")
    assert common == read_lesson("00").cells[1].source.partition("batchlab.setup(")[0]
    assert arguments.lstrip().startswith("frameworks")
    assert re.search(r"About \d+ minutes", prose) and "**Predict:**" in prose
    assert prose.count("<details><summary>Answer") == 3
    assert len(tagged(notebook, "exercise")) in ((1,) if number == "00" else (2, 3))
    pictures = [output for output in outputs if "image/png" in output.get("data", {})]
    assert pictures and all(picture.metadata["image/png"]["alt"] for picture in pictures)
    assert all(set(picture.data) == {"image/png", "text/plain"} for picture in pictures)
    # Progress on stderr would leave a red strip. The stored outputs are made with bars turned off.
    bars = re.findall(r"\btqdm\(.*", "\n".join(cell.source for cell in code))
    assert all("file=sys.stdout" in bar for bar in bars)
    assert not any(output.get("name") == "stderr" for output in outputs)
    assert not re.search(r"/(root|home|tmp|work|Users)/", str([o.get("text") for o in outputs]))
    assert len(tagged(notebook, "nbval-ignore-output")) <= 2 and not tagged(notebook, "nbval-skip")
    for target in re.findall(r"\]\((\w+\.ipynb)\)", prose):
        assert (NOTEBOOKS / target).is_file()


def test_a_lessons_minutes_stand_only_in_its_header():
    for page in ("README.md", "docs/teaching.md"):
        text = (NOTEBOOKS.parent / page).read_text(encoding="utf-8")
        assert not re.search(r"^\| \d\d \|(.*\|)? \d+ \||\b\d\d \(\d+\)", text, re.MULTILINE), page


def test_a_running_notebook_gets_alt_text_that_stays_text(monkeypatch):
    shown = {}
    monkeypatch.setattr("IPython.display.display", lambda data, **_: shown.update(data))
    batchlab.show_bars({"a": 1}, title='"><script>', x="rows")._ipython_display_()
    (image,) = BeautifulSoup(shown["text/html"], "html.parser")
    assert image["alt"] == '"><script>. Bars of rows. a: 1.00.'
    assert image["src"] == f"data:image/png;base64,{shown['image/png']}"


def test_lesson_00_says_how_to_save_and_what_to_do_on_coming_back():
    words = " ".join(prose_of("00").split())
    assert all(x in words for x in ("Ctrl+S", "`NameError`", "Run All Above Selected Cell"))


def test_every_exercise_is_in_a_lesson_and_passes_with_its_solution(tmp_path, capsys):
    written, _ = copy_lessons(tmp_path, solutions=True)
    for path in written:
        for cell in tagged(nbformat.read(path, as_version=4), "exercise"):
            exec(cell.source, {"batchlab": batchlab})
    verdicts = [line.partition(": ") for line in capsys.readouterr().out.splitlines()]
    assert sorted(name for name, _, _ in verdicts) == sorted(NAMES)
    assert all(verdict.startswith("right on all") for _, _, verdict in verdicts), verdicts


@pytest.mark.parametrize(
    ("stored", "changed", "status"),
    [("≈ 0.5", "≈ 0.7", 0), ("(16, 128)", "(16, 127)", 1), ("42.7%", "42.8%", 1)],
)
@pytest.mark.slow
def test_nbval_fails_on_a_changed_output_unless_it_is_marked_as_varying(
    tmp_path, stored, changed, status
):
    cell = nbformat.v4.new_code_cell("print((16, 128), '42.7% real, accuracy ≈ 0.5')")
    notebook = nbformat.v4.new_notebook(cells=[cell])
    execute(notebook, tmp_path)
    cell.outputs[0].text = cell.outputs[0].text.replace(stored, changed)
    nbformat.write(notebook, tmp_path / "changed.ipynb")
    shutil.copy(NOTEBOOKS.parent / "conftest.py", tmp_path)
    result = python(
        "-m", "pytest", "--nbval", "changed.ipynb", cwd=tmp_path, PYTHONPATH=NOTEBOOKS.parent
    )
    assert result.returncode == status, result.stdout


def test_an_edited_source_is_noticed(tmp_path):
    shutil.copytree(NOTEBOOKS, tmp_path, dirs_exist_ok=True)
    assert disagreements(tmp_path) == []
    with open(tmp_path / "source" / "00_start_here.py", "a") as source:
        source.write("# One more sentence.\n")
    assert disagreements(tmp_path) == ["00_start_here differs from its source"]
