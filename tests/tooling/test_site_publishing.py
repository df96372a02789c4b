"""Building into a folder that is in use, and for a repository."""

import shutil
import subprocess
from urllib.parse import urlsplit

import nbformat
import pytest
from bs4 import BeautifulSoup

from batchlab.course.lessons import copy_lessons
from support import python
from tools import build_site
from tools.execution import ROOT, lesson_paths
from tools.website.colab import checked_links
from tools.website.replacing import MANIFEST, replace_site

pytestmark = pytest.mark.slow
REPOSITORY = "https://github.com/OWNER/NAME@teaching/spring"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and path.name != MANIFEST]
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


THEIRS = {"CNAME": "a", ".git/HEAD": "b", "docs/mine.html": "c", "_images/logo.png": "d"}
OLD = {"index.html": "old", "docs/gone.html": "old", "_downloads/1/gone.ipynb": "old"}
NEW = {"index.html": "new", "docs/added.html": "new", "_static/lessons.css": "new"}


def test_a_rebuild_removes_its_own_stale_files_and_no_others(tmp_path):
    target = write(tmp_path / "site", THEIRS)
    replace_site(write(tmp_path / "old", OLD), target)
    replace_site(write(tmp_path / "new", NEW), target)
    assert contents(target) == THEIRS | NEW and not (target / "_downloads").exists()
    write(target, {"docs/gone.html": "theirs now"})
    replace_site(tmp_path / "new", target)
    assert contents(target)["docs/gone.html"] == "theirs now"


def test_a_site_of_the_first_release_is_rebuilt_though_it_has_no_list(tmp_path):
    released = {
        "searchindex.js": 'Search.setIndex({"docnames":["docs/gone","index"]})',
        "_static/lessons.css": "old",
        "_images/02-cell-9-0.png": "old",
        "docs/gone.html": "old",
        "index.html": "old",
    }
    target = write(tmp_path / "site", THEIRS | released)
    replace_site(write(tmp_path / "new", NEW), target)
    assert contents(target) == THEIRS | NEW


@pytest.mark.parametrize("name", ["index.html", "index.html/inside", "docs"])
def test_a_file_in_the_way_is_refused_before_anything_is_written(tmp_path, name):
    target = write(tmp_path / "site", {name: "theirs"})
    with pytest.raises(ValueError, match="is not the site's"):
        replace_site(write(tmp_path / "new", NEW), target)
    assert contents(target) == {name: "theirs"} and not (target / MANIFEST).exists()


def test_nothing_outside_the_folder_is_touched(tmp_path):
    outside = write(tmp_path / "outside", {"a": "theirs", "b": "theirs"})
    target = write(tmp_path / "site", {MANIFEST: f"../outside/a\n{outside / 'b'}\n"})
    replace_site(write(tmp_path / "new", NEW), target)
    assert contents(outside) == {"a": "theirs", "b": "theirs"}


def test_a_build_that_is_cut_short_is_finished_by_the_next(tmp_path, monkeypatch):
    def fill_the_disk(source, target):
        target.write_text("half")
        raise OSError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(shutil, "copyfile", fill_the_disk)
        replace_site(write(tmp_path / "old", OLD), tmp_path / "site")
    replace_site(write(tmp_path / "new", NEW), tmp_path / "site")
    assert contents(tmp_path / "site") == NEW


def git(checkout, *arguments):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    return subprocess.check_output(["git", *author, *arguments], cwd=checkout, encoding="utf-8")


def commit(checkout):
    git(checkout, "add", "--all")
    git(checkout, "commit", "--no-gpg-sign", "--message", "Add the lessons")


@pytest.fixture
def checkout(tmp_path):
    folder = write(tmp_path / "checkout", {"README.md": ""})
    git(folder, "init")
    commit(folder)
    return folder


def test_each_badge_leads_to_a_committed_notebook_that_names_the_repository(
    checkout, tmp_path, monkeypatch
):
    for name in ("docs", "data"):
        shutil.copytree(ROOT / name, checkout / name, ignore=shutil.ignore_patterns("*.jsonl"))
    shutil.copy(ROOT / "README.md", checkout)
    copy = python("-m", "batchlab", "copy", "colab", "--repository", REPOSITORY, cwd=checkout)
    assert copy.returncode == 0
    commit(checkout)
    monkeypatch.setattr(build_site, "ROOT", checkout)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    assert build_site.build_site(tmp_path / "site", REPOSITORY) == 0
    for lesson in lesson_paths():
        path = tmp_path / "site" / "notebooks" / f"{lesson.stem}.html"
        html = BeautifulSoup(path.read_bytes(), "html.parser")
        download, badge = html.select(".lesson-buttons a")
        link = urlsplit(badge["href"])
        assert (badge.text, link.netloc) == ("Open in Colab", "colab.research.google.com")
        file = link.path.removeprefix("/github/OWNER/NAME/blob/teaching/spring/")
        opened = git(checkout, "show", f"HEAD:{file}")
        assert opened == (path.parent / download["href"]).read_text("utf-8")
        setup = next(c for c in nbformat.reads(opened, 4).cells if c.cell_type == "code")
        assert f'REPOSITORY = "git+{REPOSITORY}"' in setup.source and file.endswith(lesson.name)
        assert not html.select("img[src*='//']")


def test_a_badge_that_would_mislead_is_refused(checkout, tmp_path):
    fresh, _ = copy_lessons(tmp_path / "colab", repository=REPOSITORY)
    copy_lessons(checkout / "colab", repository="https://github.com/OWNER/OTHER")
    with pytest.raises(ValueError, match="colab/00_start_here.ipynb, which is not in the last"):
        checked_links(fresh, REPOSITORY, checkout)
    commit(checkout)
    with pytest.raises(ValueError, match=f"(?s)out of date.*copy colab --repository {REPOSITORY}"):
        checked_links(fresh, REPOSITORY, checkout)


def test_a_repository_that_colab_cannot_open_gets_no_badge(checkout, tmp_path, capsys):
    elsewhere = "https://git.example.org/course.git"
    fresh, _ = copy_lessons(tmp_path / "colab", repository=elsewhere)
    assert checked_links(fresh, elsewhere, checkout) == {}
    assert "only from GitHub" in capsys.readouterr().out


def test_the_command_refuses_a_bad_address_in_one_line(tmp_path):
    result = python("-m", "tools.build_site", tmp_path / "site", "--repository", "OWNER/NAME")
    assert result.returncode == 2 and len(result.stderr.splitlines()) == 1
    assert "not a git address" in result.stderr and not (tmp_path / "site").exists()
