"""Build and load `second_chance.cpp`, which lets a built-in function be retried at no cost."""

from __future__ import annotations

import functools
import importlib.util
import os
import sys
from collections.abc import Callable
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from types import ModuleType

from ...._build import cache
from ...._core import ledger
from ...._core.errors import BuildError

_SOURCE = Path(__file__).with_name("second_chance.cpp")


def _compile(library: Path) -> None:
    import sysconfig

    from ...._build import compiler

    folders = {sysconfig.get_path("include"), sysconfig.get_path("platinclude")}
    flags = ["-std=c++17", "-O2", "-shared", "-fPIC", *(f"-I{folder}" for folder in folders)]
    if sys.platform == "darwin":
        flags += ["-undefined", "dynamic_lookup"]
    if not any(Path(folder, "Python.h").exists() for folder in folders):
        raise BuildError("Python's headers are not installed")
    try:
        compiler.Compiler("old operators", shows_progress=False).run(*flags, _SOURCE, "-o", library)
    except compiler.Failed as failure:
        raise BuildError(failure.output) from None


@functools.cache
def compiled() -> ModuleType | None:
    """The extension, or None on a machine that cannot build it. The build takes under a second."""
    if os.name != "posix":
        return None
    key = cache.digest(_SOURCE.read_bytes(), sys.version, EXTENSION_SUFFIXES[0])
    try:
        library = cache.cached(f"second_chance-{key}.so", _compile)
        spec = importlib.util.spec_from_file_location("second_chance", library)
        assert spec is not None
        module = importlib.util.module_from_spec(spec)
    except (OSError, ImportError, RuntimeError):
        return None
    sys.modules.pop("second_chance", None)
    return module


def _with_subclasses(kind: type) -> list[type]:
    children: list[type] = type.__subclasses__(kind)
    return [kind, *(found for child in children for found in _with_subclasses(child))]


def set_handler(function: object, handler: Callable[..., object]) -> bool:
    """Have `handler` called whenever `function` raises. False if that cannot be arranged."""
    extension = compiled()
    if extension is None:
        return False

    def change(to: Callable[..., object] | None) -> bool:
        is_slot = isinstance(function, type(object.__init__))
        classes = _with_subclasses(function.__objclass__) if is_slot else []  # type: ignore[attr-defined]
        return bool(extension.set_handler(function, to, classes))

    def undo() -> None:
        change(None)

    if not change(handler):
        return False
    ledger.on_undo(undo)
    return True
