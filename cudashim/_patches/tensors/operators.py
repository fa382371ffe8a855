"""torch.ops: devices handed to operators directly."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from ..._core import devices, ledger, private, state
from ..._core.registry import Patch, Record
from ..._core.wrappers import Args, Kwargs, Wrapper, wrap_always
from .factories import OPERATORS_WITH_DEVICE

if TYPE_CHECKING:
    from torch._ops import OpOverload

_KNOWN_NAMESPACES = ("aten::", "prims::", "quantized::")  # complete when torch has been imported
_ABOUT_DEVICES = ("prim::device", "prim::index", "prim::type", "aten::eq", "aten::ne")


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

    def call(wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs) -> Any:
        values = list(args)
        for position in positions.intersection(range(len(values))):
            # In another overload of the packet, this position may hold a number.
            if isinstance(values[position], (str, torch.device)):
                values[position] = devices.translate(values[position])
        return wrapped(
            *values, **{k: devices.translate(v) if k in names else v for k, v in kwargs.items()}
        )

    return Wrapper(op, call, _OPERATOR)


def _redirect(op: Any) -> None:
    """Only operators with a device parameter get a wrapper, so ordinary ones pay nothing."""
    is_overload = isinstance(op, private.OpOverload)
    name = op._schema.name if is_overload else op._qualified_op_name
    if name in _ABOUT_DEVICES or (
        name not in OPERATORS_WITH_DEVICE and name.startswith(_KNOWN_NAMESPACES)
    ):
        return
    schemas = [op._schema] if is_overload else private.jit_get_schemas_for_operator(name)
    if any("Device" in str(schema) for schema in schemas) and (
        wrapper := _translating(op._op, schemas)
    ):
        ledger.set_attribute(op, "_op", wrapper)


def _redirect_existing() -> None:
    for namespace in list(vars(torch.ops).values()):
        for packet in (
            list(vars(namespace).values()) if isinstance(namespace, private.OpNamespace) else ()
        ):
            if isinstance(packet, private.OpOverloadPacket):
                name = packet._qualified_op_name
                if name in OPERATORS_WITH_DEVICE or not name.startswith(_KNOWN_NAMESPACES):
                    for op in (packet, *(getattr(packet, overload) for overload in packet._dir)):
                        _redirect(op)


def _after_init(wrapped: Callable[..., Any], op: OpOverload, args: Args, kwargs: Kwargs) -> None:
    wrapped(*args, **kwargs)
    if state.patched:
        _redirect(op)


def _redirect_all(original: Any, patch: Patch) -> Wrapper:
    _redirect_existing()
    return Wrapper(original, _after_init, patch)


_OPERATOR = Patch("torch._ops:OpOverload.__init__", _redirect_all)
PATCHES: list[Record] = [
    _OPERATOR,
    Patch("torch._ops:OpOverloadPacket.__init__", wrap_always(_after_init)),
]
