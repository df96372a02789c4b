"""docs/errors.md as a list of entries, and how a test says which of them it provokes."""

import re
from typing import NamedTuple

from tools.execution import ROOT, read_lesson

PAGE = (ROOT / "docs" / "errors.md").read_text("utf-8")


class Entry(NamedTuple):
    part: str
    heading: str
    body: str

    @property
    def title(self):
        return self.heading.replace("`", "")

    @property
    def pattern(self):
        return re.escape(self.title).replace("…", r"\w*")

    @property
    def lesson(self):
        return re.search(r"^- \*\*Lesson:\*\* \[(\d\d), (.+)\]\((.+)#.+\)$", self.body, re.M)


ENTRIES = [
    Entry(part.partition("\n")[0], *entry.split("\n", 1))
    for part in PAGE.split("\n## ")[1:]
    for entry in part.split("\n### ")[1:]
]
IN_LESSONS = [entry for entry in ENTRIES if entry.lesson]
SILENT = "Silent symptoms"


def section_of(entry):
    """The code and the printed text under the heading that the entry links to."""
    number, heading, _ = entry.lesson.groups()
    code, printed, current = "", "", None
    for cell in read_lesson(number).cells:
        if cell.cell_type == "markdown":
            current = [current, *re.findall("^## (.+)", cell.source, re.M)][-1]
        elif current == heading:
            code += re.sub("^%%writefile.*", "", cell.source) + "\n"
            printed += " ".join(output.get("text", "") for output in cell.outputs) + "\n"
    return code, printed


def entry_starting(words):
    (entry,) = (entry for entry in ENTRIES if entry.title.startswith(words))
    return entry


def provokes(*beginnings):
    """Marks a test with the entries whose titles start with these words."""

    def mark(test):
        test.provokes = [entry_starting(words) for words in beginnings]
        return test

    return mark


def assert_quoted(words, said):
    """`said` is a logged text, or what `pytest.raises` caught."""
    text = said if isinstance(said, str) else f"{said.typename}: {said.value}"
    assert re.search(entry_starting(words).pattern, text), text
