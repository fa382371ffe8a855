"""torch.ops: devices handed to operators directly, and Python kernels registered for the CUDA key."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch._ops import OpOverload, OpOverloadPacket, _OpNamespace

from ..._core import devices, ledger, state, usage, views
from ..._core.registry import Patch, Record, emulated
from ..._core.wrappers import Args, Kwargs, Wrapper, argument, wrap_always, wrap_unless_native
from .factories import OPERATORS_WITH_DEVICE

_KNOWN_NAMESPACES = ("aten::", "prims::", "quantized::")  # complete when torch has been imported
_ABOUT_DEVICES = ("prim::device", "prim::index", "prim::type", "aten::eq", "aten::ne")
# Kernels that we registered for the backend in a program's library. They last as long as it does,
# uninstalled or not, and so this list is never reset.
_mirrored: set[str] = set()


def _translating(
    op: Callable[..., Any], schemas: list[torch.FunctionSchema]
) -> Callable[..., Any] | None:
    found = [
        (i, a)
        for schema in schemas
        for i, a in enumerate(schema.arguments)
        if "Device" in str(a.real_type)
    ]
    if not found:
        return None
    names = {parameter.name for _, parameter in found}
    positions = {position for position, parameter in found if not parameter.kwarg_only}

    def call(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
        if positions:
            # In another overload of the packet, this position may hold a number.
            args = tuple(
                devices.translate(value)
                if i in positions and isinstance(value, (str, torch.device))
                else value
                for i, value in enumerate(args)
            )
        return wrapped(
            *args, **{k: devices.translate(v) if k in names else v for k, v in kwargs.items()}
        )

    return Wrapper(op, call, _OPERATOR)


def _redirect(op: Any) -> None:
    """Only operators with a device parameter get a wrapper, so ordinary ones pay nothing."""
    is_overload = isinstance(op, OpOverload)
    name = op._schema.name if is_overload else op._qualified_op_name
    if name in _ABOUT_DEVICES or (
        name not in OPERATORS_WITH_DEVICE and name.startswith(_KNOWN_NAMESPACES)
    ):
        return
    schemas = [op._schema] if is_overload else torch._C._jit_get_schemas_for_operator(name)
    if any("Device" in str(schema) for schema in schemas) and (
        wrapper := _translating(op._op, schemas)
    ):
        ledger.set_attribute(op, "_op", wrapper)


def _redirect_existing() -> None:
    for namespace in list(vars(torch.ops).values()):
        for packet in list(vars(namespace).values()) if isinstance(namespace, _OpNamespace) else ():
            if isinstance(packet, OpOverloadPacket):
                name = packet._qualified_op_name
                if name in OPERATORS_WITH_DEVICE or not name.startswith(_KNOWN_NAMESPACES):
                    for op in (packet, *(getattr(packet, overload) for overload in packet._dir)):
                        _redirect(op)


def _after_init(wrapped: Any, op: Any, args: Args, kwargs: Kwargs) -> None:
    wrapped(*args, **kwargs)
    if state.patched:
        _redirect(op)


def _redirect_all(original: Any, patch: Patch) -> Wrapper:
    _redirect_existing()
    return Wrapper(original, _after_init, patch)


def _registrant() -> FrameType | None:
    frame = views.outside_caller()
    while frame is not None and views.within(
        views.module_of(frame.f_globals), ("torch.library", "torch._library")
    ):
        frame = frame.f_back
    return frame


def _impl(wrapped: Any, library: Any, args: Args, kwargs: Kwargs) -> Any:
    key = argument(args, kwargs, 2, "dispatch_key") or library.dispatch_key
    op = argument(args, kwargs, 0, "op_name")
    if library.ns == "aten" or not (_mirrored or key == "CUDA"):
        return wrapped(*args, **kwargs)
    name = f"{library.ns}::{(op if isinstance(op, str) else op.name()).rpartition('::')[2]}"
    if f"{name}/{key}" in _mirrored:  # a kernel written for the backend replaces the borrowed one
        _mirrored.discard(f"{name}/{key}")
        sys.modules["torch.library"]._impls.discard(f"{name.replace('::', '/')}/{key}")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return wrapped(*args, **kwargs)
    result = wrapped(*args, **kwargs)
    if key == "CUDA" and views.frame_is_legacy(_registrant()):
        backend_key = torch._C._dispatch_key_for_device(state.bound().device_type)
        if not (
            torch._C._dispatch_has_kernel(name)
            and torch._C._dispatch_has_kernel_for_dispatch_key(name, backend_key)
        ):
            usage.account(_KERNEL)
            wrapped(
                op,
                argument(args, kwargs, 1, "fn"),
                backend_key,
                with_keyset=kwargs.get("with_keyset", False),
            )
            _mirrored.add(f"{name}/{backend_key}")
    return result


_OPERATOR = Patch("torch._ops:OpOverload.__init__", _redirect_all)
_KERNEL = Patch(
    "torch.library:Library.impl",
    wrap_unless_native(_impl),
    emulated("a kernel for CUDA is also registered for the backend"),
)
PATCHES: list[Record] = [
    _OPERATOR,
    Patch("torch._ops:OpOverloadPacket.__init__", wrap_always(_after_init)),
    _KERNEL,
]
