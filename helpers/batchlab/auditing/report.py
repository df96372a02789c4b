"""What an audit looks for and what it found, for a terminal and for a notebook."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass, field
from html import escape
from typing import Any, NamedTuple

NOT_WRONG = {"slow": " That is slow, but not wrong.", "warning": " That may be what you want."}


class Fault(NamedTuple):
    """`find` returns the evidence, or None. It may also note what it left unchecked."""

    code: str
    lesson: str
    find: Callable[[Any], str | None]
    in_torch: str
    in_tensorflow: str
    severity: str = "wrong"


@dataclass(frozen=True)
class Finding:
    """`severity` is "wrong", "warning" if some want it so, or "slow" if only time is lost."""

    code: str
    evidence: str
    remedy: str
    lesson: str
    severity: str = "wrong"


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

    @property
    def ok(self) -> bool:
        """Nothing is wrong, though something may be slow, or worth a warning."""
        return all(finding.severity != "wrong" for finding in self.findings)

    def add(self, fault: Fault, evidence: str) -> None:
        remedy = fault.in_tensorflow if self.framework == "tensorflow" else fault.in_torch
        self.findings.append(Finding(fault.code, evidence, remedy, fault.lesson, fault.severity))

    def _parts(self) -> list[tuple[str, list[str]]]:
        count = len(self.findings)
        parts = [(f"{count or 'No'} fault{'s' * (count > 1)} found", [self.read])]
        for found in self.findings:
            evidence = found.evidence + NOT_WRONG.get(found.severity, "")
            parts.append((found.code, [evidence, f"{found.remedy} See lesson {found.lesson}."]))
        parts += [("Figures", self.figures), ("Not checked", self.unchecked)]
        return [part for part in parts if part[1]]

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
