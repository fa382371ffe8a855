"""The kinds of record for a retired interface.

`target` is "module", "module:attribute" or "module:Class.attribute". `removed` is the first
release in which the old spelling raises, as "torch 1.8".
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple


class Name(NamedTuple):
    """An attribute that is gone. `value` makes it, when it is first asked for."""

    target: str
    removed: str
    value: Callable[[], object]


class Module(NamedTuple):
    """A module that is gone. `contents` gives its attributes, when it is first imported."""

    target: str
    removed: str
    contents: Callable[[], dict[str, Any]]


class Call(NamedTuple):
    """A function that is still there, but now raises on arguments that it used to take.

    `old` is called only after that error, with today's function and then the same arguments. It
    returns `NotImplemented` if they are not the old spelling, and the error then stands.
    """

    target: str
    removed: str
    spelling: str  # what is old about the call, for the report; empty if any call is
    old: Callable[..., Any]
    through: tuple[str, ...] = ()  # the library's modules that make this call for their own caller


class Change(NamedTuple):
    """Anything else. `apply` runs once the module is imported, and uses the ledger."""

    target: str
    removed: str
    spelling: str
    apply: Callable[[ModuleType, Change], None]


class Gone(NamedTuple):
    """An interface that cannot come back whole, so does not. Scan gives the advice."""

    target: str
    removed: str
    advice: str


Retired = Name | Module | Call | Change | Gone


def dotted(record: Retired) -> str:
    """The name as programs write it."""
    name = record.target.replace(":", ".")
    return name.replace("torch._C.TensorBase.", "torch.Tensor.").replace("torch._VF.", "torch.")


def label(record: Retired) -> str:
    """The name, with what is old about its use."""
    spelling = record.spelling if isinstance(record, (Call, Change)) else ""
    return f"{dotted(record)} {spelling}".strip()


def find(place: str) -> Any:
    """The object at "module" or "module:attribute", imported if need be."""
    module, _, path = place.partition(":")
    return functools.reduce(getattr, filter(None, path.split(".")), importlib.import_module(module))


def contents_of(module: str) -> dict[str, Any]:
    """The attributes of a module, for the record of its old name."""
    return {name: value for name, value in vars(find(module)).items() if not name.startswith("__")}


def moved(target: str, removed: str, place: str) -> Name:
    """A name whose object lives on at another place."""
    return Name(target, removed, lambda: find(place))


def given(target: str, removed: str, value: object) -> Name:
    """A name whose object is at hand."""
    return Name(target, removed, lambda: value)


def living_at(module: str, kind: type) -> Any:
    """Give a class of ours its old home, so that a pickle of an instance never names cudashim."""
    kind.__module__, kind.__qualname__ = module, kind.__name__
    return kind
