"""A notebook alone in a folder with the wheel, as on Colab: the libraries are there, we are not."""

import subprocess
import sysconfig
import venv
from pathlib import Path

import course
from support import python
from tools.execution import read_lesson


def test_the_setup_cell_installs_the_wheel_beside_it(tmp_path):
    environment, folder = tmp_path / "environment", tmp_path / "folder"
    folder.mkdir()
    venv.create(environment)
    interpreter = environment / course.PYTHON.relative_to(course.VENV)
    borrow_libraries(environment, tmp_path / "libraries")

    def run(*arguments):
        command = [interpreter, *arguments]
        return subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8")

    code = [cell.source for cell in read_lesson("02").cells if cell.cell_type == "code"]
    (folder / "lesson.py").write_text("\n".join([*code[:2], "print(batchlab.__file__)"]), "utf-8")
    assert "batchlab is not installed. Run `pip wheel" in run("lesson.py").stderr

    assert python("-m", "build", "--wheel", "--outdir", folder).returncode == 0
    result = run("lesson.py")
    assert "from the synthetic sample" in result.stdout, result.stderr
    assert str(environment) in result.stdout
    assert run("-m", "batchlab", "copy", "mine").returncode == 0
    assert (folder / "mine" / "00_start_here.ipynb").is_file()


def borrow_libraries(environment, libraries):
    """Everything that is installed here but batchlab, without downloading it again."""
    libraries.mkdir()
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "batchlab" not in entry.name:
            (libraries / entry.name).symlink_to(entry)
    site = Path(sysconfig.get_path("purelib", "venv", vars={"base": str(environment)}))
    (site / "borrowed.pth").write_text(str(libraries))
