import re
from urllib.parse import unquote, urlsplit

import pytest
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt
from playwright.sync_api import expect

from tools import build_site
from tools.execution import ROOT, lesson_paths, read_lesson


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    assert build_site.build_site(folder) == 0
    return folder


@pytest.fixture(scope="module")
def pages(site):
    return {path: BeautifulSoup(path.read_bytes(), "html.parser") for path in site.rglob("*.html")}


def test_every_link_and_picture_leads_somewhere(pages):
    anchors = {path: {tag["id"] for tag in html(id=True)} for path, html in pages.items()}
    for path, html in pages.items():
        for tag in html.select("[href], [src]"):
            link = urlsplit(tag.get("href") or tag["src"])
            if not link.scheme:
                target = (path.parent / unquote(link.path)).resolve() if link.path else path
                assert target.is_file(), (path.name, link)
                assert not link.fragment or link.fragment in anchors[target], (path.name, link)


def test_every_stored_picture_is_there_with_its_own_alt_text(site, pages):
    for lesson in lesson_paths():
        outputs = [out for c in read_lesson(lesson.name[:2]).cells for out in c.get("outputs", [])]
        stored = [out.metadata["image/png"]["alt"] for out in outputs if out.get("metadata")]
        shown = pages[site / "notebooks" / f"{lesson.stem}.html"].select("article img")
        assert [picture["alt"] for picture in shown] == stored
    assert all(len(img["alt"].split()) >= 10 for html in pages.values() for img in html("img"))


def test_the_sidebar_lists_every_lesson_and_page(site, pages):
    listed = [link["href"] for link in pages[site / "index.html"].select(".sidebar-tree a")]
    assert listed[:15] == [f"notebooks/{lesson.stem}.html" for lesson in lesson_paths()]
    assert {f"docs/{page.stem}.html" for page in ROOT.glob("docs/*.md")} <= set(listed)


def test_no_markup_is_left_unrendered(pages):
    for path, html in pages.items():
        for paragraph in html.select("article p"):
            prose = "".join(paragraph.find_all(string=True, recursive=False))
            assert not re.search(r"`|\*\*|\]\(", prose), (path.name, prose)


def test_an_output_stays_text():
    output = "```\n<script>alert(1)</script>\n````"
    html = BeautifulSoup(MarkdownIt().render(build_site.fenced(output, "text")), "html.parser")
    assert html.code.text == output + "\n" and not html("script")


@pytest.mark.parametrize("link", ["missing.md", "other.md#missing"])
def test_a_broken_link_fails_the_build(tmp_path, monkeypatch, capfd, link):
    def two_pages(folder):
        (folder / "index.md").write_text(f"# Index\n\n[a]({link})\n\n```{{toctree}}\nother\n```")
        (folder / "other.md").write_text("# Other")

    monkeypatch.setattr(build_site, "gather_pages", two_pages)
    assert build_site.build_site(tmp_path) != 0 and "missing" in capfd.readouterr().err


def test_each_term_of_the_glossary_is_in_the_lesson_that_it_names():
    glossary = (ROOT / "docs" / "glossary.md").read_text("utf-8")
    entries = re.findall(r"^\| (.+?) \|.*\| \[(\d\d)\] \|$", glossary, re.MULTILINE)
    assert len(entries) == glossary.count("\n| ") - 1
    for term, number in entries:
        words = " ".join(cell.source for cell in read_lesson(number).cells).replace("*", "")
        assert term.lower() in " ".join(words.lower().split()), term


def test_search_finds_the_lesson_without_a_server(site, page, tmp_path):
    page.goto((site / "index.html").as_uri())
    page.get_by_label("Search").fill("bucket_by_sequence_length")
    page.keyboard.press("Enter")
    page.locator("#search-results").get_by_role("link", name="10 · Buckets").first.click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Buckets and token budgets")
    page.screenshot(path=tmp_path / "site.png")
