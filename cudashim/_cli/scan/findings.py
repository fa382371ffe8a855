"""What a scan finds, and how it is shown."""

from __future__ import annotations

import textwrap
from typing import Any, NamedTuple

VERSION = 1
_HEADINGS = {
    "blocker": "Blockers",
    "difference": "Differences",
    "note": "Handled, with nothing to do",
}
_VERDICTS = {
    "blocked": "blocked here",
    "differences": "runs with these differences",
    "runs": "runs as is",
}
_PLACES_SHOWN = 5


class Finding(NamedTuple):
    severity: str  # blocker, difference or note
    what: str
    advice: str
    line: int
    cell: int | None = None
    file: str = ""

    def place(self) -> tuple[int, int, str]:
        return self.cell or 0, self.line, self.what

    def guarded(self) -> Finding:
        """The same finding where the program is ready for it to fail."""
        if self.severity != "blocker":
            return self
        advice = "The program's own fallback will run. Check that it does what you need."
        return self._replace(severity="difference", what=f"{self.what} (guarded)", advice=advice)


def cuda_source(line: int) -> Finding:
    advice = "Use the program's plain PyTorch path, if it has one, or port the kernel."
    return Finding("blocker", "a CUDA extension, which needs nvcc and an NVIDIA GPU", advice, line)


def nvidia_smi(line: int) -> Finding:
    advice = "Remove the call, or use torch.cuda.device_count() and mem_get_info()."
    return Finding(
        "blocker", "calls nvidia-smi, which exists only with NVIDIA's driver", advice, line
    )


def cuda_package(name: str, line: int) -> Finding:
    advice = "Install the vendor's port, if there is one, or remove the feature that needs it."
    return Finding("blocker", f"{name} is a CUDA-only package", advice, line)


def printable(text: str) -> str:
    """Scanned text is untrusted, and must not reach the terminal as control codes."""
    return "".join(
        character if character.isprintable() else ascii(character)[1:-1] for character in text
    )


def summarise(found: list[Finding], backend: str, file_count: int) -> dict[str, Any]:
    severities = {finding.severity for finding in found}
    verdict = (
        "blocked"
        if "blocker" in severities
        else "differences"
        if "difference" in severities
        else "runs"
    )
    ordered = sorted(found, key=lambda finding: list(_HEADINGS).index(finding.severity))
    findings = [finding._asdict() for finding in ordered]
    return {
        "version": VERSION,
        "backend": backend,
        "files": file_count,
        "verdict": verdict,
        "findings": findings,
    }


def _wrap(text: str, indent: int) -> list[str]:
    margin = " " * indent
    return textwrap.wrap(
        printable(text), 80, initial_indent=margin, subsequent_indent=margin, break_on_hyphens=False
    )


def as_text(summary: dict[str, Any]) -> str:
    groups: dict[str, dict[tuple[str, str], list[str]]] = {}
    for finding in summary["findings"]:
        place = f"{finding['file']}:{finding['line']}" + (
            f" (cell {finding['cell']})" if finding["cell"] else ""
        )
        groups.setdefault(finding["severity"], {}).setdefault(
            (finding["what"], finding["advice"]), []
        ).append(place)
    lines = []
    for severity, group in groups.items():
        lines.append(_HEADINGS[severity])
        for (what, advice), places in group.items():
            shown = places[: 1 if severity == "note" else _PLACES_SHOWN]
            lines += [*_wrap(what, 2), *(f"    {printable(place)}" for place in shown)]
            if len(places) > len(shown):
                lines.append(f"    and {len(places) - len(shown)} more (see --json)")
            lines += _wrap(advice and f"-> {advice}", 4)
        lines.append("")
    files = f"{summary['files']} file{'s' * (summary['files'] != 1)}"
    return "\n".join(
        [*lines, f"{files}, backend {summary['backend']}: {_VERDICTS[summary['verdict']]}"]
    )
