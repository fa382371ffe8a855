"""Scan shell launchers, and the shell lines of notebooks."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ..._backends.base import Backend
from . import findings, knowledge
from .findings import Finding


def scan(text: str, backend: Backend) -> Iterator[Finding]:
    for number, line in enumerate(text.split("\n"), 1):
        line = re.sub(r"(^|\s)#.*", "", line)
        if re.match(r"\s*echo\b", line) and not re.search(r"\$\(|`|[;|&]", line):
            continue
        tolerated = re.search(r"\|\||command -v|\bwhich\s", line)
        for finding in _check(line, number, backend):
            yield finding.guarded() if tolerated else finding


def _check(line: str, number: int, backend: Backend) -> Iterator[Finding]:
    if re.search(r"\bnvidia-smi\b", line):
        yield findings.nvidia_smi(number)
    if re.search(r"\bnvcc\b", line):
        yield findings.cuda_source(number)
    if installing := re.search(r"\b(?:pip3?|conda)\s+install\s(.*)", line):
        for word in re.findall(r"(?<!\S)[A-Za-z][\w-]*", installing[1]):
            name = re.sub(r"_cuda\d+x?$", "", word.replace("-", "_"))
            if (
                name in knowledge.CUDA_PACKAGES
                and name != "nvidia"
                and (finding := knowledge.about(name, backend))
            ):
                yield finding._replace(line=number)
    if selected := re.search(r"""\bCUDA_VISIBLE_DEVICES=["']?(\d{1,9}(?:,\d{1,9})+)""", line):
        indices = [int(index) for index in selected[1].split(",")]
        if backend.visibility and not backend.visibility.keeps_order and indices != sorted(indices):
            yield Finding(
                "difference",
                f"{backend.name} cannot reorder devices",
                "List them in ascending order.",
                number,
            )
