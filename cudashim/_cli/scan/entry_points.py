"""Find the programs in a folder, and give each its verdict."""

from __future__ import annotations

import os
import re
from typing import Any

from ..._backends.base import Backend
from . import entry, files, folder
from .launch import NotFound, Target
from .outline import Outline

MOST = 20  # that are given a verdict
_STEPS = (
    r"train|fine_?tun|^main",
    r"infer|generat|^gen_|sampl|predict|synthes|demo|example|^eval|^test$|^run",
)
_NOT_PROGRAMS = re.compile(r"setup|conftest|hubconf|conf|__init__|test_.*|.*_test")


def _stem(path: str) -> str:
    stem = os.path.splitext(os.path.basename(path))[0]
    return os.path.basename(os.path.dirname(path)) if stem == "__main__" else stem


def _step(path: str) -> int:
    """0 for training, 1 for inference, and 2 if the name says neither."""
    matches = (n for n, step in enumerate(_STEPS) if re.search(step, _stem(path).lower()))
    return next(matches, len(_STEPS))


def _find(outlines: dict[str, Outline], root: str, imported: set[str]) -> list[str]:
    """Scripts, or in a folder that has none, the modules that no other imports."""
    scripts: list[str] = []
    modules: list[str] = []
    for path, outline in outlines.items():
        kind, name = files.kind_of(path), os.path.relpath(path, root)
        is_beside = (
            os.sep not in name and _stem(path).startswith("test_") and outline.parses_arguments
        )
        if (_NOT_PROGRAMS.fullmatch(_stem(path)) and not is_beside) or folder.is_test(name):
            continue
        if kind == "notebook" or (kind == "shell" and outline.launches):
            scripts.append(path)
        elif kind == "python" and path in imported:
            if outline.is_script and (outline.parses_arguments or _step(path) == 0):
                scripts.append(path)
        elif kind == "python":
            is_script = outline.is_script or path.endswith("__main__.py")
            (scripts if is_script else modules).append(path)
    return scripts or modules


def _rank(path: str, root: str) -> tuple[bool, int, bool]:
    """The best are the job: those named for a step of it, nearest to the top, in Python."""
    depth = os.path.relpath(path, root).count(os.sep)
    return _step(path) == len(_STEPS), depth, files.kind_of(path) != "python"


def _target(path: str, outline: Outline) -> Target:
    """A file with relative imports can only be run as a module."""
    if not any(each.module.startswith(".") for each in outline.imports):
        return Target(path, None, ())
    home, parts = os.path.dirname(path), [os.path.basename(path).removesuffix(".py")]
    while len(parts) == 1 or os.path.isfile(os.path.join(home, "__init__.py")):
        home, package = os.path.split(home)
        parts.insert(0, package)
    return Target(home, ".".join(parts).removesuffix(".__main__"), ())


def answers(
    outlines: dict[str, Outline],
    root: str,
    survey: folder.Survey,
    backend: Backend,
    named_backend: str | None,
) -> tuple[list[dict[str, Any]], int]:
    """The first entry points' answers, the job's own first, and the number of the others."""
    found = _find(outlines, root, survey.imported)
    found.sort(key=lambda path: (_rank(path, root), _step(path), len(path), path))
    known, results = dict(outlines), []
    for path in found[:MOST]:
        try:
            answer = entry.answer(
                _target(path, outlines[path]), backend, named_backend, known, survey.findings
            )
        except NotFound:
            continue
        answer["findings"] = [each for each in answer["findings"] if each["reach"] != "elsewhere"]
        is_main = _rank(path, root) == _rank(found[0], root)
        results.append({"file": os.path.relpath(path, root), "main": is_main, **answer})
    return results, max(len(found) - MOST, 0)
