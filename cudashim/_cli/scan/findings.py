"""What a scan finds, and how it is shown."""

from __future__ import annotations

import textwrap
from typing import Any, NamedTuple

from ..._catalog import packages
from ..._core.output import printable
from .guards import Error, Risk

VERSION = 1
_PUBLISHED = ("severity", "what", "advice", "line", "cell", "file")
_GUARDED = {
    Risk.HANDLED: "The program's own fallback will run. Check that it does what you need.",
    Risk.UNCLEAR: "Scan cannot tell whether the program goes on without it. Read the code here.",
}
_SEVERITIES = ("blocker", "difference", "note")
_HEADINGS = {
    "blocker": "Blockers, for a command that reaches them",
    "remedied": "Taken care of by a stand-in, which the commands provide where it is needed",
    "difference": "Differences",
    "note": "Handled, with nothing to do",
}
_PLACES_SHOWN = 5


class Finding(NamedTuple):
    severity: str  # blocker, difference or note
    what: str
    advice: str
    line: int
    cell: int | None = None
    file: str = ""
    remedy: str = ""  # a name for --provide
    built_by: str = ""  # the setup.py that builds the extension that it needs
    errors: tuple[Error, ...] = (RuntimeError,)  # what the program would have to catch: any one
    changed_in: str = ""  # the release of torch, if only older repositories are concerned

    def place(self) -> tuple[int, int, str]:
        return self.cell or 0, self.line, self.what

    def at(self, risk: Risk) -> Finding:
        """The same finding, where the program may be ready for it to fail."""
        if self.severity != "blocker" or risk not in _GUARDED:
            return self
        what = f"{self.what} (guarded)"
        return self._replace(severity="difference", what=what, advice=_GUARDED[risk])

    def as_json(self) -> dict[str, Any]:
        return {**{name: getattr(self, name) for name in _PUBLISHED}, "remedy": self.remedy or None}


def _providable(what: str, name: str, otherwise: str, line: int, *errors: Error) -> Finding:
    advice = f"Run with --provide {name}. {otherwise}".strip()
    return Finding("blocker", what, advice, line, remedy=name, errors=errors)


def cuda_source(line: int) -> Finding:
    what = "a CUDA extension, which needs nvcc and an NVIDIA GPU"
    otherwise = "That is slow: prefer the program's plain PyTorch path, if it has one."
    return _providable(what, "nvcc", otherwise, line, RuntimeError, FileNotFoundError)


def nvidia_smi(line: int) -> Finding:
    what = "calls nvidia-smi, which exists only with NVIDIA's driver"
    return _providable(what, "nvidia-smi", "", line, FileNotFoundError)


def cuda_package(name: str, line: int) -> Finding:
    what = f"{name} is a CUDA-only package"
    if stand_in := packages.stand_in_for_module(name):
        return _providable(what, stand_in.name, "", line, ModuleNotFoundError)
    advice = "Install the vendor's port, if there is one, or remove the feature that needs it."
    return Finding("blocker", what, advice, line, errors=(ModuleNotFoundError,))


def not_scanned(reason: object) -> Finding:
    return Finding("difference", f"not scanned: {reason}", "Check this file by hand.", 1)


def summarise(
    found: list[Finding], backend: str, file_count: int, is_blocked: bool
) -> dict[str, Any]:
    """`is_blocked` is the verdict for the commands, which may get round any of the blockers."""
    verdict = "differences" if any(each.severity != "note" for each in found) else "runs"
    ordered = sorted(found, key=lambda finding: _SEVERITIES.index(finding.severity))
    return {
        "version": VERSION,
        "backend": backend,
        "files": file_count,
        "verdict": "blocked" if is_blocked else verdict,
        "findings": [finding.as_json() for finding in ordered],
    }


def wrap(text: str, indent: int) -> list[str]:
    margin = " " * indent
    return textwrap.wrap(
        printable(text), 80, initial_indent=margin, subsequent_indent=margin, break_on_hyphens=False
    )


def place_of(finding: dict[str, Any]) -> str:
    cell = f" (cell {finding['cell']})" if finding["cell"] else ""
    return printable(f"{finding['file']}:{finding['line']}{cell}")


def section(heading: str, found: list[dict[str, Any]], most: int = _PLACES_SHOWN) -> list[str]:
    """Each finding once, with its places below it."""
    groups: dict[tuple[str, str], list[str]] = {}
    for finding in found:
        groups.setdefault((finding["what"], finding["advice"]), []).append(place_of(finding))
    lines = []
    for (what, advice), places in groups.items():
        lines += [*wrap(what, 2), *(f"    {place}" for place in places[:most])]
        if len(places) > most:
            lines.append(f"    and {len(places) - most} more (see --json)")
        lines += wrap(advice and f"-> {advice}", 4)
    return [heading, *lines, ""] if lines else []


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def listing(found: list[dict[str, Any]]) -> list[str]:
    """The findings of a folder, under their headings."""
    groups: dict[str, list[dict[str, Any]]] = {kind: [] for kind in _HEADINGS}
    for each in found:
        is_remedied = each["severity"] == "blocker" and each["remedy"]
        groups["remedied" if is_remedied else each["severity"]].append(each)
    return [
        line
        for kind, heading in _HEADINGS.items()
        for line in section(heading, groups[kind], 1 if kind == "note" else _PLACES_SHOWN)
    ]
