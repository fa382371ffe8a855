"""Make a stand-in importable under the real package's name, and give it metadata that agrees."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any

from .._catalog import packages
from .._catalog.packages import STAND_INS, StandIn
from .._core import ledger, state, usage
from . import _choice, _real

_BY_MODULE = {
    module: stand_in
    for stand_in in STAND_INS.values()
    for module in (*stand_in.modules, *stand_in.copies)
}


def _forget_modules(package: str) -> None:
    for name in list(sys.modules):
        if f"{name}.".startswith(f"{package}."):
            del sys.modules[name]


class _Loader(SourceFileLoader):
    """Loads a stand-in's top module. Python finds the rest through its `__path__`."""

    def exec_module(self, module: ModuleType) -> None:
        name = self.name
        with state.lock:
            # It is native code, though a real package of this name need not be.
            previous = packages.BY_MODULE.get(name, packages.Package(name))
            packages.BY_MODULE[name] = previous._replace(native=True, reserved=True)
            ledger.on_undo(lambda: packages.BY_MODULE.update({name: previous}))
            ledger.on_undo(lambda: _forget_modules(name))
        super().exec_module(module)
        _choice.record_use(_BY_MODULE[name])


def _our_spec(name: str) -> ModuleSpec | None:
    stand_in = _BY_MODULE[name]
    base = os.path.join(_choice.HOME, stand_in.modules[0] if name in stand_in.copies else name)
    for path in (os.path.join(base, "__init__.py"), f"{base}.py"):
        if os.path.isfile(path):
            return importlib.util.spec_from_file_location(name, path, loader=_Loader(name, path))
    return None


class _RealOrOurs:
    """Loads the real package, and ours in its place if that raises."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._real: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def exec_module(self, module: ModuleType) -> None:
        name = self._spec.name
        self._spec.loader = module.__loader__ = self._real
        try:
            self._real.exec_module(module)
        except Exception as error:
            usage.warn_once(
                f"the {name} at {self._spec.origin} cannot be imported ({error!r}), "
                "so the stand-in is used."
            )
            _real.failed.add(_BY_MODULE[name].name)
            ledger.on_undo(_real.failed.clear)
            _forget_modules(name)
            importlib.import_module(name)


class Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        stand_in = _BY_MODULE.get(name)
        if stand_in is None or stand_in.name not in _choice.asked() or _choice.on_nvidia():
            return None
        if name in stand_in.modules[1:]:  # the real one is compiled, so source is the program's own
            own = _real.spec_of(name)
            if own is not None and str(own.origin).endswith(".py"):
                return None
        if not _real.works(stand_in):
            return _our_spec(name)
        spec = _real.spec_of(name) if name == stand_in.modules[0] else None
        if spec is not None:
            spec.loader = _RealOrOurs(spec)  # type: ignore[assignment]
        return spec

    def find_distributions(self, context: Any = None) -> Iterator[Any]:
        if getattr(context, "path", sys.path) != sys.path:
            return  # a question about some other folder
        wanted = getattr(context, "name", None)
        for name in list(_choice.asked()):
            stand_in = STAND_INS[name]
            distribution = _distribution_named(stand_in, wanted)
            if distribution and _choice.is_provided(name) and not _is_on_disk(distribution, name):
                from ._metadata import Distribution

                yield Distribution(distribution, stand_in, _choice.version_of(name))


def _distribution_named(stand_in: StandIn, wanted: str | None) -> str | None:
    for name in stand_in.distributions:
        if wanted is None or packages.canonical(wanted) == name:
            return name
    return None


def _is_on_disk(distribution: str, name: str) -> bool:
    """Whether `cudashim pip` has installed it, and no setting claims another version."""
    overridden = any(item.startswith(f"{name}==") for item in state.settings.provide)
    return not overridden and distribution in _choice.installed_by_pip()
