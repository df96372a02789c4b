"""What an audit found, for a terminal and for a notebook."""

import textwrap
from dataclasses import dataclass, field
from html import escape

from batchlab.auditing.remedies import REMEDIES


@dataclass(frozen=True)
class Finding:
    code: str
    evidence: str
    remedy: str
    lesson: str


@dataclass(repr=False)
class Report:
    """`read` says how much was read, and `unchecked` which checks could not be made."""

    framework: str
    read: str
    findings: list[Finding] = field(default_factory=list)
    figures: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)

    @property
    def codes(self) -> set[str]:
        return {finding.code for finding in self.findings}

    def add(self, code: str, evidence: str) -> None:
        lesson, for_torch, for_tensorflow = REMEDIES[code]
        remedy = for_tensorflow if self.framework == "tensorflow" else for_torch
        self.findings.append(Finding(code, evidence, remedy, lesson))

    def _parts(self) -> list[tuple[str, list[str]]]:
        count = len(self.findings)
        verdict = f"{count or 'No'} fault{'s' * (count > 1)} found"
        parts = [
            (f.code, [f.evidence, f"{f.remedy} See lesson {f.lesson}."]) for f in self.findings
        ]
        parts += [("Figures", self.figures), ("Not checked", self.unchecked)]
        return [(verdict, [self.read]), *(part for part in parts if part[1])]

    def __repr__(self) -> str:
        indent = {"initial_indent": "  ", "subsequent_indent": "    ", "break_on_hyphens": False}
        return "\n".join(
            "\n".join([heading, *(textwrap.fill(line, 96, **indent) for line in lines)])  # type: ignore[arg-type]
            for heading, lines in self._parts()
        )

    def _repr_html_(self) -> str:
        return "".join(
            f"<b>{escape(heading)}</b><ul>{''.join(f'<li>{escape(x)}</li>' for x in lines)}</ul>"
            for heading, lines in self._parts()
        )
