"""Scan a notebook: its Python as Python, and its magics as shell or not at all."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Iterator

from ..._backends.base import Backend
from . import python, shell
from .files import Refused
from .findings import Finding

_PYTHON_CELL_MAGICS = ("time", "timeit", "capture", "prun", "writefile")
_SHELL_CELL_MAGICS = ("bash", "sh", "script", "shell", "system")


def _code_cells(text: str) -> list[tuple[int, str]]:
    try:
        notebook = json.loads(text)
        cells = notebook["cells"] if "cells" in notebook else notebook["worksheets"][0]["cells"]
        code = [(n, cell) for n, cell in enumerate(cells, 1) if cell["cell_type"] == "code"]
        return [
            (n, re.sub(r"\r\n?", "\n", "".join(cell.get("source", cell.get("input", "")))))
            for n, cell in code
        ]
    except (ValueError, LookupError, TypeError, RecursionError):
        raise Refused("not a valid notebook") from None


def _parses(source: str) -> bool:
    try:
        compile(source, "<cell>", "exec", ast.PyCF_ONLY_AST)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True


def _split(source: str) -> tuple[str, str]:
    """A cell's Python and its shell commands, each on the lines where they stood."""
    if magic := re.match(r"(\s*)%%(\w+)(.*)", source):
        body = magic[1] + source[magic.end() :]
        if magic[2] not in _PYTHON_CELL_MAGICS or (
            magic[2] == "writefile" and not magic[3].strip().endswith(".py")
        ):
            return "", body if magic[2] in _SHELL_CELL_MAGICS or magic[3].strip().endswith(
                ".sh"
            ) else ""
        source = body
    if _parses(source):  # a line may begin with % or != and still be Python
        return source, ""
    code, commands, continued = [], [], False
    for line in source.split("\n"):
        timed = re.match(r"(\s*)%time(?:it)?\s+(?:-\w\s*\d*\s+)*(.*)", line)
        escape = re.match(
            r"(\s*)(?:([\w, ]+=\s*)?(?:!(?!=)|%(?=[A-Za-z]))(.*)|\?.*|[\w.]+\?{1,2}\s*$|(pip\s+\w.*))",
            line,
        )
        if continued or (escape and not timed):
            code.append("" if continued or not escape else f"{escape[1]}pass")
            commands.append(line if continued or not escape else escape[3] or escape[4] or "")
            continued = line.endswith("\\")
        else:
            code.append(timed[1] + timed[2] if timed else line)
            commands.append("")
    return "\n".join(code), "\n".join(commands)


def scan(text: str, backend: Backend) -> Iterator[Finding]:
    cells = [(number, *_split(source)) for number, source in _code_cells(text)]
    yield from python.scan(
        [code for _, code, _ in cells], backend, [number for number, _, _ in cells]
    )
    for number, _, commands in cells:
        yield from (finding._replace(cell=number) for finding in shell.scan(commands, backend))
