"""A learner's first minutes, in a real JupyterLab. Screenshots go to pytest's temporary folder."""

import base64
import io
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.image import imread
from playwright.sync_api import expect

import batchlab
import course
from batchlab.pictures.canvas import PALETTE
from tools.serving import running_lab

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        Path(sys.prefix).resolve() != course.VENV.resolve(),
        reason="course.py would install a .venv; run this through python3 course.py test",
    ),
]
HINT = batchlab.exercise("round_up_width")._hint[:40]
SESSIONS = re.compile(r"/api/sessions\b")
OPTIONS = [
    "--LabApp.news_url=None",  # or the server asks the web for news and updates
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
]


def choose(page, menu, *entries):
    page.get_by_role("menubar").get_by_text(menu, exact=True).click()
    for entry in entries:
        page.locator(".lm-Menu").get_by_text(entry, exact=True).click()


def cell_with(page, text):
    return page.locator(".jp-CodeCell:visible", has_text=text)


def grid_height(data_url):
    """The lines of pixels that cross the padding. A small batch has its text written below it."""
    pixels = imread(io.BytesIO(base64.b64decode(data_url.partition(",")[2])))[..., :3]
    is_padding = np.isclose(pixels, to_rgb(PALETTE["padding"]), atol=0.01).all(axis=-1)
    return np.count_nonzero(is_padding.mean(axis=1) > 0.08)


def seen(cell):
    cell.scroll_into_view_if_needed()  # cells out of sight are not drawn
    return cell


def answer(page, cell, body):
    code = f"def round_up_width(lengths, multiple): return {body}\nexercise.check(round_up_width)"
    cell.locator(".cm-content").click()
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.insert_text(code)
    page.keyboard.press("ControlOrMeta+Enter")


def open_lesson_02(page, address):
    page.goto(address)
    expect(page.get_by_role("heading", name="00 · Start here")).to_be_visible()
    page.locator(".jp-DirListing-item", has_text="02_fixed").dblclick()
    expect(page.get_by_role("heading", name="02 · Fixed against")).to_be_visible()


def wait_for_kernel(page):
    """The toolbar's circle is no guide: it shows "idle" before there is a kernel."""
    expect(page.locator(".jp-Toolbar-kernelName:visible")).to_contain_text("Python")
    status = page.locator("#jp-main-statusbar")
    expect(status).to_contain_text(re.compile(r"Python.*\| Idle.*02_fixed"))


def starts_kernel_of_02(request):
    asks_for_session = request.method == "POST" and SESSIONS.search(request.url)
    return bool(asks_for_session) and "02_fixed" in request.post_data


def test_a_learner_who_runs_cells_before_the_kernel_is_there_is_told(page, tmp_path):
    held = []

    def hold_the_start(route):
        if starts_kernel_of_02(route.request):
            held.append(route)
        else:
            route.continue_()

    with running_lab(sys.executable, "-m", "batchlab", "lab", *OPTIONS, folder=tmp_path) as address:
        page.route(SESSIONS, hold_the_start)
        with page.expect_request(starts_kernel_of_02):
            open_lesson_02(page, address)
        choose(page, "Run", "Run All Cells")
        expect(page.get_by_text("is still initializing")).to_be_visible()
        page.screenshot(path=tmp_path / "too_early.png")

        held.pop().continue_()
        wait_for_kernel(page)
        choose(page, "Run", "Run All Cells")
        prompt = cell_with(page, "def explore").locator(".jp-InputPrompt")
        expect(prompt).to_have_text(re.compile(r"[*\d]"))


def test_a_learner_runs_a_lesson_answers_an_exercise_and_moves_a_slider(
    page, tmp_path, monkeypatch
):
    monkeypatch.delenv("TQDM_DISABLE")  # a learner has progress bars
    lab = [sys.executable, course.__file__, "lab", "--folder", tmp_path / "mine", *OPTIONS]
    with running_lab(*lab, folder=tmp_path) as address:
        open_lesson_02(page, address)
        wait_for_kernel(page)
        choose(page, "Run", "Run All Cells")

        explorer = cell_with(page, "def explore")
        picture, handle = explorer.locator("img"), explorer.locator(".noUi-handle")
        expect(explorer.locator(".jp-InputPrompt")).to_have_text(re.compile(r"\d"))
        expect(seen(explorer).locator("img")).to_be_visible()

        timing = seen(cell_with(page, "tqdm(both_ways"))
        expect(timing.locator(".jp-OutputArea")).to_contain_text("20/20")
        assert not timing.locator('[data-mime-type="application/vnd.jupyter.stderr"]').count()
        page.screenshot(path=tmp_path / "progress.png")

        fixed = seen(cell_with(page, "show_batch(fixed_batches[0]"))
        first = fixed.get_by_role("img", name="16 rows of 128 tokens").get_attribute("src")
        seen(explorer).locator("select").select_option("128")
        expect(picture).to_have_attribute("alt", re.compile("^16 rows of 128.*A grid of 16 by 128"))
        assert picture.get_attribute("src") == first

        drawn = picture.get_attribute("src")
        handle.press("Home")
        expect(explorer.locator(".widget-readout")).to_have_text("1")
        expect(picture).not_to_have_attribute("src", drawn)
        expect(picture).to_have_attribute("alt", re.compile("A grid of 1 by 128"))
        assert 0 < grid_height(picture.get_attribute("src")) < grid_height(drawn) / 2

        exercise = cell_with(page, "def round_up_width")
        verdict = exercise.locator(".jp-OutputArea")
        expect(verdict).to_contain_text("not attempted yet")
        exercise.locator(".cm-line", has_text="exercise.hint()").click()
        for key in ("Home", "Delete", "ControlOrMeta+Enter"):
            page.keyboard.press(key)
        expect(verdict).to_contain_text(HINT)
        answer(page, exercise, "max(lengths) // multiple * multiple")
        expect(verdict).to_contain_text(re.compile("not yet.*smallest input", re.DOTALL))
        page.screenshot(path=tmp_path / "light.png")
        answer(page, exercise, "-(-max(lengths) // multiple) * multiple")
        expect(verdict).to_contain_text("right on all")

        choose(page, "Settings", "Theme", "JupyterLab Dark")
        expect(page.locator("body")).to_have_attribute("data-jp-theme-light", "false")
        expect(page.locator("#jupyterlab-splash")).to_have_count(0)
        page.screenshot(path=tmp_path / "dark.png")
