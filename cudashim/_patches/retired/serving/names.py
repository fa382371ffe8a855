"""Serve missing attributes and modules. Python reaches these hooks only after its own search."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import Any, NoReturn

from ...._core import ledger, state, views
from ..records import Module, Name, dotted
from . import audience

_modules: dict[str, Module] = {}
missing_from: dict[ModuleType, dict[str, Name]] = {}
_attributes: set[str] = set()
_values: dict[str, Any] = {}
state.on_uninstall(_values.clear)


def value_of(record: Name) -> Any:
    """Made once, so that a class is the same class each time."""
    if record.target not in _values:
        _values.setdefault(record.target, record.value())
    return _values[record.target]


def serve_name(record: Name, module: ModuleType) -> None:
    *path, name = record.target.partition(":")[2].split(".")
    _attributes.add(name)
    if not path:
        _names_of(module)[name] = record
        return
    owner = getattr(module, path[0], None)
    if isinstance(owner, type) and not hasattr(owner, name):
        ledger.set_attribute(owner, name, _Member(record, name))


def is_retired_somewhere(name: str) -> bool:
    """A quick first test, which may say yes for a name that is no longer served."""
    return name in _attributes


def is_member(kind: type, name: str) -> bool:
    return any(isinstance(vars(base).get(name), _Member) for base in kind.__mro__)


def _names_of(module: ModuleType) -> dict[str, Name]:
    """The module's retired names, which its `__getattr__` (PEP 562) looks up."""
    if module in missing_from:
        return missing_from[module]
    records = missing_from[module] = {}
    own = vars(module).get("__getattr__")

    def __getattr__(name: str) -> Any:
        record = records.get(name)
        if record is not None and audience.is_served(views.caller(), record):
            audience.account(record)
            return value_of(record)
        if own is not None:
            return _as_if_called_from(views.caller(), own, name)
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

    ledger.on_undo(lambda: missing_from.pop(module).clear())
    ledger.set_attribute(module, "__getattr__", __getattr__)
    return records


_CALL = compile("function(name)", "", "eval")


def _as_if_called_from(frame: FrameType | None, function: Callable[[str], Any], name: str) -> Any:
    """A module's own `__getattr__` warns at its caller, and torch filters those by module."""
    if frame is None:
        return function(name)
    code = _CALL.replace(co_filename=frame.f_code.co_filename, co_firstlineno=frame.f_lineno or 1)
    return eval(code, frame.f_globals, {"function": function, "name": name})


class _Member:
    """A class's retired attribute. An instance's own attribute of that name comes first."""

    def __init__(self, record: Name, name: str) -> None:
        self.record, self.name = record, name

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if audience.is_served(views.caller(), self.record):
            audience.account(self.record)
            value = value_of(self.record)
            return value.__get__(instance, owner) if hasattr(value, "__get__") else value
        if instance is None:  # torch reads every name in dir(Tensor), and expects no error
            return self
        raise AttributeError(f"{type(instance).__name__!r} object has no attribute {self.name!r}")

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Being callable keeps `torch.overrides` from taking it for a property."""
        raise AttributeError(f"{dotted(self.record)} was removed in {self.record.removed}")


class _Importer:
    """The last finder on `sys.meta_path`, and the loader of what it finds."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in _modules and audience.is_served(views.caller(), _modules[name]):
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        record = _modules[module.__name__]
        audience.account(record)
        vars(module).update(record.contents())


_importer = _Importer()


def serve_module(record: Module) -> None:
    name = record.target
    parent, _, child = name.rpartition(".")
    if not _modules:
        sys.meta_path.append(_importer)
        ledger.on_undo(lambda: sys.meta_path.remove(_importer))
    _modules[name] = record
    ledger.on_undo(lambda: _forget_module(name))
    if parent not in sys.modules:
        return
    if callable(vars(sys.modules[parent]).get(child)):
        # Importing `torch.tensor` would put the module in the function's place.
        sys.modules[name] = module = ModuleType(name)
        vars(module).update(
            record.contents(), __spec__=ModuleSpec(name, None), __loader__=_importer
        )
    else:  # the old package imported it, so programs use it with no import of their own
        attribute = Name(f"{parent}:{child}", record.removed, lambda: importlib.import_module(name))
        serve_name(attribute, sys.modules[parent])


def _forget_module(name: str) -> None:
    del _modules[name]
    module = sys.modules.get(name)
    if module is not None and vars(module).get("__loader__") is _importer:
        del sys.modules[name]
        parent, _, child = name.rpartition(".")
        if getattr(sys.modules.get(parent), "__dict__", {}).get(child) is module:
            delattr(sys.modules[parent], child)
