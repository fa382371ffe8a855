"""Run a function as soon as a module has been imported, without importing it."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from . import ledger

_waiting: dict[str, list[Callable[[ModuleType], None]]] = {}
_notifying: set[str] = set()  # these have run to their end, though importlib does not know it yet
_searching: set[tuple[int, str]] = set()


class _Loader:
    """Stands in for the real loader until the module runs, and leaves no trace on it."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        _notify(self._spec.name)


class _WatchedSpec(ModuleSpec):
    """For a module that was already running when we were asked: importlib clears this flag when it
    has finished.
    """

    @property
    def _initializing(self) -> bool:
        return True

    @_initializing.setter
    def _initializing(self, value: bool) -> None:
        self.__class__ = ModuleSpec  # type: ignore[assignment]
        vars(self)["_initializing"] = value
        if self.name in sys.modules:
            _notify(self.name)


def _notify(name: str) -> None:
    _notifying.add(name)
    try:
        for callback in list(_waiting.get(name, ())):
            callback(sys.modules[name])
    finally:
        _notifying.discard(name)


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        search = (threading.get_ident(), name)
        if not _waiting.get(name) or search in _searching:
            return None
        _searching.add(search)  # another hook of this kind would ask us back
        try:
            for finder in list(sys.meta_path):
                spec = (
                    finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                )
                if spec is not None:
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = _Loader(spec)  # type: ignore[assignment]
                    return spec
            return None
        finally:
            _searching.discard(search)


_finder = _Finder()


def _remove_finder() -> None:
    if _finder in sys.meta_path:
        sys.meta_path.remove(_finder)


def when_imported(name: str, callback: Callable[[ModuleType], None]) -> None:
    """Call now if the module is loaded, or else each time it loads, until the ledger is undone."""
    module = sys.modules.get(name)
    if module is not None:
        # A library that imports torch is itself only half imported when torch is patched.
        spec = vars(module).get("__spec__")
        if (
            type(spec) not in (ModuleSpec, _WatchedSpec)
            or not getattr(spec, "_initializing", False)
            or name in _notifying
        ):
            callback(module)
            return
        spec.__class__ = _WatchedSpec
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
        ledger.on_undo(_remove_finder)
    _waiting.setdefault(name, []).append(callback)
    ledger.on_undo(lambda: _waiting[name].remove(callback))
