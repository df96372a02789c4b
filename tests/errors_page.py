"""docs/errors.md as a list of entries."""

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
