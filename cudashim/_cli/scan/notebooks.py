"""Scan a notebook: its Python as Python, and its magics as shell or not at all."""

from __future__ import annotations

import ast
import json
import re

from ..._backends.base import Backend
from . import python, shell
from .files import Refused
from .outline import Outline

_PYTHON_CELL_MAGICS = ("time", "timeit", "capture", "prun")
_SHELL_CELL_MAGICS = ("bash", "sh", "script", "shell", "system")
_ESCAPE = re.compile(r"\s*(?:(?:[\w, ]+=\s*)?(?:!(?!=)|%(?=[A-Za-z]))(.*)|\?|[\w.]+\?{1,2}\s*$)")
# IPython runs its magics and aliases without the percent sign too.
_AUTOMAGIC = re.compile(
    r"""\s*(pip|conda|mamba|uv|cd|ls|ll|cat|cp|mv|rm|rmdir|mkdir|less|more|man|run|env|set_env
    |pushd|load|load_ext|reload_ext|autoreload|matplotlib|pylab|config|time|timeit|who|whos|reset
    |history|store|tensorboard)\s+(?![=(,]|[-+*/|&]=|and\s|or\s|if\s|in\s|for\s|is\s)\S""",
    re.VERBOSE,
)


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


def _without_prompt(source: str) -> str:
    """IPython takes the first line's indent off every line, and prompts off a pasted session."""
    indent = re.match(r"(?:[ \t]*\n)*([ \t]*)", source)
    margin = indent[1] if indent else ""
    lines = [line.removeprefix(margin) for line in source.split("\n")]
    if source.lstrip().startswith(">>>"):
        lines = [re.sub(r"^(>>>|\.\.\.)( |$)", "", line) for line in lines]
    return "\n".join(lines)


def _command_in(line: str) -> str | None:
    """The shell command on a line that is not Python. Help and other magics give an empty one."""
    if escape := _ESCAPE.match(line):
        return escape[1] or ""
    if _AUTOMAGIC.match(line) and not _parses(line.strip()):
        return line
    return None


def _split(source: str) -> tuple[str, str]:
    """A cell's Python and its shell commands, each on the lines where they stood."""
    source = _without_prompt(source)
    if magic := re.match(r"(\s*)%%(\w+)(.*)", source):
        source, written = magic[1] + source[magic.end() :], magic[3].strip()
        if magic[2] in _SHELL_CELL_MAGICS or written.endswith(".sh"):
            return "", source
        if magic[2] not in _PYTHON_CELL_MAGICS and not written.endswith(".py"):
            return "", ""
        source = _without_prompt(source)
    if _parses(source):  # a line may begin with % or != and still be Python
        return source, ""
    code, commands, continued = [], [], False
    for line in source.split("\n"):
        if not continued:
            line = re.sub(r"^(\s*)%time(?:it)?\s+(?:-\w\s*\d*\s+)*", r"\1", line)
        command = line if continued else _command_in(line)
        if command is None:
            code.append(line)
        else:
            code.append("" if continued else line[: len(line) - len(line.lstrip())] + "pass")
            continued = line.endswith("\\")
        commands.append(command or "")
    return "\n".join(code), "\n".join(commands)


def outline(text: str, backend: Backend) -> Outline:
    cells = [(number, *_split(source)) for number, source in _code_cells(text)]
    whole = python.outline([cell[1] for cell in cells], backend, [cell[0] for cell in cells])
    for number, _, commands in cells:
        part = shell.outline(commands, backend)
        whole.findings += [(each._replace(cell=number), where) for each, where in part.findings]
        whole.launches += [launch._replace(cell=number) for launch in part.launches]
    return whole
