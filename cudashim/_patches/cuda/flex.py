"""flex_attention refuses most devices, though its unfused route needs nothing of them."""

from __future__ import annotations

from types import ModuleType
from typing import Any

import torch

from ..._core import ledger, private, state
from ..._core.registry import Hook, Patch, Record, emulated
from ..records import once_bound

_ENTRY = "torch.nn.attention.flex_attention"


def _accept_the_backend(original: Any, patch: Patch) -> Any:
    device_type = state.bound().device_type

    # A plain function, since Dynamo traces it.
    def validate(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> None:
        if query.device.type != device_type:
            original(query, key, value)

    # Dynamo is told to skip cudashim's files. Before torch 2.8 the call is a graph break.
    return getattr(torch._dynamo, "dont_skip_tracing", lambda function: function)(validate)


def _follow_autocast(module: ModuleType) -> None:
    """The operator has autocast rules for CUDA and the CPU only, and fails under any other."""
    device_type = state.bound().device_type
    key = private.dispatch_key_parse("AutocastPrivateUse1")
    forward, backward = module.flex_attention, module.flex_attention_backward
    if device_type != private.get_privateuse1_backend_name() or key in forward.py_kernels:
        return

    def cast(*args: Any) -> Any:
        dtype = torch.get_autocast_dtype(device_type)
        inputs = [t if t.dtype is torch.float64 else t.to(dtype) for t in args[:3]]
        with private.DisableAutocast():
            return forward(*inputs, *args[3:])

    def plain(*args: Any) -> Any:
        with private.DisableAutocast():
            return backward(*args)

    for op, kernel in ((forward, cast), (backward, plain)):
        ledger.set_attribute(op, "py_kernels", dict(op.py_kernels))
        ledger.set_attribute(op, "non_fallthrough_keys", op.non_fallthrough_keys)
        ledger.on_undo(op._dispatch_cache.clear)
        op.py_impl(key)(kernel)


PATCHES: list[Record] = [
    Patch(f"{_ENTRY}:flex_attention", support=emulated("unfused, unless a compiler serves it")),
    Patch(f"{_ENTRY}:_validate_device", _accept_the_backend, only_if=once_bound),
    Hook("torch._higher_order_ops.flex_attention", _follow_autocast, only_if=once_bound),
]
