"""Recurrent layers under autocast on the cpu backend: cast once at the door, as CUDA does.

torch's CPU autocast lowers an LSTM only after it has chosen oneDNN, which on most processors has no float16 kernel.
"""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from ..._core import views
from ..._core.registry import Kernel, Record
from . import on_host

_LAYERS = ("lstm", "gru", "rnn_tanh", "rnn_relu")
_AUTOCAST = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCPU)


def _lowered(op: Any, *args: Any) -> Any:
    if not views.redirecting():
        return op.decompose(*args)
    dtype = torch.get_autocast_dtype("cpu")

    def lower(tensor: torch.Tensor) -> torch.Tensor:
        return (
            tensor.to(dtype)
            if tensor.is_floating_point() and tensor.dtype is not torch.float64
            else tensor
        )

    with torch._C._ExcludeDispatchKeyGuard(_AUTOCAST):
        return op(*tree_map_only(torch.Tensor, lower, args))


PATCHES: list[Record] = [
    Kernel(f"aten::{layer}.{overload}", "AutocastCPU", _lowered, only_if=on_host)
    for layer in _LAYERS
    for overload in ("input", "data")
]
