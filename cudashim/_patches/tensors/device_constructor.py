"""`torch.device(0)`, which torch takes for the accelerator that it really has.

`torch.device` must stay torch's own class, or pickles and `torch.load` break. It is a static type,
which takes no new attribute, so the constructor's slot in its C structure is rewritten instead.
"""

from __future__ import annotations

import ctypes
import gc
import numbers
import sys
from types import ModuleType
from typing import Any

import torch

from ..._core import ledger, state, usage, views
from ..._core.registry import Hook, Record, degraded

_TP_NEW = 65  # the slot's number in CPython's typeslots.h
_get_slot = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_int)(
    ("PyType_GetSlot", ctypes.pythonapi)
)
_type_modified = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyType_Modified", ctypes.pythonapi))
_Constructor = ctypes.PYFUNCTYPE(*[ctypes.py_object] * 4)  # of a type, arguments and keywords


class _WithPythonConstructor:
    """Its slot holds CPython's function that looks up `__new__` and calls it."""

    def __new__(cls) -> _WithPythonConstructor:
        return super().__new__(cls)


def _slot_of(kind: type) -> ctypes.c_void_p | None:
    """The word of a type's C structure that holds its constructor."""
    size, constructor = ctypes.sizeof(ctypes.c_void_p), _get_slot(kind, _TP_NEW)
    words = (ctypes.c_void_p.from_address(id(kind) + size * n) for n in range(44))
    return next((word for word in words if word.value == constructor), None)


def _is_an_index(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def _patch(module: ModuleType) -> None:
    slot = _slot_of(torch.device) if sys.implementation.name == "cpython" else None
    if slot is None or slot.value is None:
        usage.note("torch.device", degraded("an index alone names the real device in this Python"))
        return
    address, members = slot.value, gc.get_referents(torch.device.__dict__)[0]
    construct, original = _Constructor(address), members["__new__"]
    # A call through ctypes takes a microsecond, and a device never changes, so these are kept.
    names = ("cpu", "meta", "cuda", *(f"cuda:{index}" for index in range(8)))
    usual = {name: torch.device(name) for name in names}

    def __new__(cls: type, /, *args: Any, **kwargs: Any) -> Any:
        if len(args) + len(kwargs) != 1:
            return construct(cls, args, kwargs)
        given = args[0] if args else kwargs.get("device")
        if type(given) is str and given in usual:
            return usual[given]
        if type(given) is cls:
            return given
        if _is_an_index(given):
            if views.frame_is_legacy(views.caller()):
                return construct(cls, ("cuda", given), {})
            if views.redirecting():
                state.bound()  # torch knows no accelerator until it has been loaded
        return construct(cls, args, kwargs)

    def set_constructor(member: Any, function: int) -> None:
        members["__new__"], slot.value = member, function
        _type_modified(torch.device)

    set_constructor(staticmethod(__new__), _get_slot(_WithPythonConstructor, _TP_NEW))
    ledger.on_undo(lambda: set_constructor(original, address))


PATCHES: list[Record] = [Hook("torch", _patch)]
