"""What would keep a repository's CUDA sources from being built for the host."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from . import files
from .findings import Finding
from .guards import Risk
from .launch import Launch

_COMMENT = re.compile(r"//.*|/\*[\s\S]*?(?:\*/|\Z)")
_ADVICE = "Use the program's plain PyTorch path, if it has one, or port the kernel."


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


def obstacles(path: str) -> Iterator[tuple[Finding, Risk]]:
    """Each with how surely it fails the build, which scan can judge only without a compiler."""
    from ..._provided.nvcc import refusals
    from ..._provided.nvcc.tokens import Source

    try:
        text = files.read(path, "cuda")
    except files.Refused:
        return
    text = _COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), text)
    source, always = Source(f'# 1 "source"\n{text}'), _unconditional_lines(text)
    # Assembly fails the build only in a function that is used.
    assembly = [f"{source.place(at)}: inline PTX" for at in source.find("asm", "__asm__")[:1]]
    for suspect in (*refusals.suspects(source), *assembly):
        _, line, feature = suspect.split(":", 2)
        what = f"cannot be built for the host: it uses{feature}"
        is_sure = int(line) in always and suspect not in assembly
        finding = Finding("blocker", what, _ADVICE, int(line), file=path)
        yield finding, Risk.CERTAIN if is_sure else Risk.POSSIBLE
