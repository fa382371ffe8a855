"""What would keep a repository's CUDA sources from being built for the host."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from ..._provided.nvcc import refusals
from . import files
from .findings import Finding
from .guards import Risk
from .launch import Launch

ADVICE = "Use the program's plain PyTorch path, if it has one, or port the kernel."


def sources_of(launch: Launch, build: Finding) -> list[str]:
    """Those that the building file names. If it names none, those that lie below its setup.py."""
    builder = build.built_by or build.file
    every = [path for path in launch.repository if path.endswith(".cu")]
    names = {os.path.basename(name) for name in launch.program.outline(builder).cuda_sources}
    near = [path for path in every if files.is_inside(path, os.path.dirname(builder))]
    if "*.cu" in names or not names:
        return near if build.built_by else []
    beside = [path for path in every if files.is_inside(path, launch.folder)]
    return [path for path in near or beside if os.path.basename(path) in names]


def _unconditional_lines(text: str) -> set[int]:
    lines, depth = set(), 0
    for number, line in enumerate(text.split("\n"), 1):
        if directive := re.match(r"\s*#\s*(if|endif)", line):
            depth += 1 if directive[1] == "if" else -1
        elif depth == 0:
            lines.add(number)
    return lines


def obstacles(sources: list[str]) -> Iterator[tuple[Finding, Risk]]:
    """In these and their own headers, each with how surely it fails the build."""
    pending = [(path, True) for path in sources]
    seen = set(sources)
    for path, is_compiled in pending:  # it grows
        try:
            text = files.read(path, "cuda")
        except files.Refused:
            continue
        always = _unconditional_lines(text) if is_compiled else set()
        for line, feature in refusals.unavailable_in(text):
            what = f"cannot be built for the host: it uses {feature}"
            # Assembly fails the build only in a function that is used.
            is_sure = line in always and "PTX" not in feature
            finding = Finding("blocker", what, ADVICE, line, file=path)
            yield finding, Risk.CERTAIN if is_sure else Risk.POSSIBLE
        for number, code in enumerate(text.split("\n"), 1):
            if included := re.match(r'\s*#\s*include\s*"(.+?)"', code):
                header = os.path.normpath(os.path.join(os.path.dirname(path), included[1]))
                pending += [(header, number in always)] if header not in seen else []
                seen.add(header)
