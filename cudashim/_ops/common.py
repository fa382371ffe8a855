"""What the stand-ins for fused operators share: their report rows, precision and norms."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.nn import functional as F

from .._core import private, state, usage
from .._core.errors import UnsupportedError
from .._core.registry import emulated, unsupported
from . import graph_recording


def note(call: str, route: str = "torch's own operators, unfused") -> None:
    if not torch.compiler.is_compiling() and state.recording:
        usage.note(call, emulated(route))


def refuse(call: str, reason: str, advice: str) -> NoReturn:
    usage.note(call, unsupported(reason, advice))
    raise UnsupportedError(reason)  # not reached: the note raises


def is_off_device(tensor: Tensor) -> bool:
    """Whether an NVIDIA machine would have this tensor on the host."""
    return tensor.is_cpu and state.patched and not torch.compiler.is_compiling()


def is_capturing() -> bool:
    return state.backend is not None and graph_recording.is_capturing()


def _has_autocast(device_type: str) -> bool:
    return bool(private.is_autocast_available(device_type))


# torch 2.6 cannot trace that call. `assume_constant_result` sets this mark, but imports Dynamo.
vars(_has_autocast)["_dynamo_marked_constant"] = True


def autocast_dtype(tensor: Tensor) -> torch.dtype | None:
    device_type = tensor.device.type
    if _has_autocast(device_type) and torch.is_autocast_enabled(device_type):
        return torch.get_autocast_dtype(device_type)
    return None


def without_autocast(tensor: Tensor) -> contextlib.AbstractContextManager[Any]:
    """A compiled kernel keeps to the precision of its arguments."""
    if autocast_dtype(tensor) is None:
        return contextlib.nullcontext()
    return torch.autocast(tensor.device.type, enabled=False)


def wide(dtype: torch.dtype) -> torch.dtype:
    """What a kernel accumulates in."""
    return torch.float64 if dtype is torch.float64 else torch.float32


def normalize(
    x: Tensor,
    shape: Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    rms: bool = False,
) -> Tensor:
    """Layer or RMS norm, for any mixture of dtypes. The caller rounds the result."""
    # torch's layer norm accumulates in float32 by itself; its RMS norm does not in every release.
    if rms or any(part is not None and part.dtype != x.dtype for part in (weight, bias)):
        x = x.to(wide(x.dtype))
        weight = None if weight is None else weight.to(x.dtype)
        bias = None if bias is None else bias.to(x.dtype)
    with without_autocast(x):
        if not rms:
            return F.layer_norm(x, shape, weight, bias, eps)
        result = F.rms_norm(x, list(shape), weight, eps)
    return result if bias is None else result + bias
