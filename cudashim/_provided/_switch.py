"""Switch on the stand-ins that were asked for, through the ledger."""

from __future__ import annotations

import importlib
import os
import sys
from importlib.machinery import PathFinder

from .._catalog.packages import STAND_INS, StandIn
from .._core import ledger, state
from . import _choice
from ._finder import Finder

PYTHON_VARIABLE = "_CUDASHIM_PYTHON"  # the interpreter that the programs in a `bin` folder start

_finder = Finder()
_activated: set[str] = set()


def switch_on() -> None:
    """Called at install, when the settings change, and when torch has been patched."""
    _choice.asked.cache_clear()
    if state.settings.backend == "cuda" or (state.backend and not state.patched):
        return
    for name in _choice.asked():
        stand_in = STAND_INS[name]
        if stand_in.modules:
            _add_finder()
            continue
        _put_programs_on_path(stand_in)
        if state.patched and name not in _activated:
            _activate(stand_in)


def _add_finder() -> None:
    if _finder not in sys.meta_path:
        # Ahead of the path, where a real one that cannot work may be, but behind import hooks.
        position = sys.meta_path.index(PathFinder) if PathFinder in sys.meta_path else 0
        sys.meta_path.insert(position, _finder)
        ledger.on_undo(_remove_finder)


def _remove_finder() -> None:
    if _finder in sys.meta_path:
        sys.meta_path.remove(_finder)


def _put_programs_on_path(stand_in: StandIn) -> None:
    programs = os.path.join(_choice.HOME, stand_in.folder, "bin")
    path = os.environ.get("PATH", os.defpath)
    if os.path.isdir(programs) and programs not in path.split(os.pathsep):
        ledger.set_variable("PATH", programs + os.pathsep + path)
        ledger.set_variable(PYTHON_VARIABLE, sys.executable)


def _activate(stand_in: StandIn) -> None:
    _activated.add(stand_in.name)
    ledger.on_undo(lambda: _activated.discard(stand_in.name))
    _choice.record_use(stand_in)
    module = importlib.import_module(f"{__package__}.{stand_in.folder}")
    if hasattr(module, "activate"):
        module.activate()
