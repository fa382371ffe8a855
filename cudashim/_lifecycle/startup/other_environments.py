"""Reaching a Python without cudashim: another virtual environment, or pip's for a build."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

from ..._core import import_hook, job, ledger

_PATH = "_CUDASHIM_PATH"  # the sys.path of the Python that has cudashim
BUILDING = "_CUDASHIM_BUILDING"  # a file for pip's build process to make if it imports torch
_FALLBACK = os.path.join(os.path.dirname(__file__), "fallback")
_OUR_DEPENDENCIES = ("wrapt", "packaging")


def variables() -> dict[str, str]:
    """What to add to a child's environment."""
    paths = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    others = [path for path in paths if path and path != _FALLBACK]
    return {
        "PYTHONPATH": os.pathsep.join([_FALLBACK, *others]),
        _PATH: os.environ.get(_PATH) or os.pathsep.join(filter(None, sys.path)),
    }


class _Lender:
    """The last finder, and so asked only for what this environment lacks."""

    def __init__(self, folders: list[str]) -> None:
        self._folders = folders

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name == "torch" and BUILDING in os.environ:
            # An extension must be built against the torch that will load it.
            sys.path += [folder for folder in self._folders if folder not in sys.path]
        elif name not in _OUR_DEPENDENCIES:
            return None
        return PathFinder.find_spec(name, self._folders)


def borrow() -> None:
    """Called in a child once the shim is installed."""
    if _PATH not in os.environ:
        return
    lender = _Lender(os.environ[_PATH].split(os.pathsep))
    sys.meta_path.append(lender)
    ledger.on_undo(lambda: sys.meta_path.remove(lender) if lender in sys.meta_path else None)
    if BUILDING in os.environ:
        import_hook.when_imported("torch", _say_that_torch_was_asked)


def _say_that_torch_was_asked(torch: ModuleType) -> None:
    job.folder()
    open(os.environ[BUILDING], "w").close()
