"""Recurrent layers under autocast on the cpu backend: cast once at the door, as CUDA does.

torch's CPU autocast lowers an LSTM only after it has chosen oneDNN, which on most processors has no float16 kernel.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from ..._core import ledger, views
from ..._core.registry import Patch
from ..records import on_host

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


def _register(original: Any, patch: Patch) -> Any:
    library = torch.library.Library("aten", "IMPL", "AutocastCPU")
    ledger.on_undo(library._destroy)
    for layer in _LAYERS:
        for overload in ("input", "data"):
            op = getattr(getattr(torch.ops.aten, layer), overload)
            library.impl(op, functools.partial(_lowered, op))
    return original


PATCHES = [Patch("torch.nn.modules.rnn:RNNBase", _register, only_if=on_host)]
