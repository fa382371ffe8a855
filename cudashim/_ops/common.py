"""What the stand-ins for fused operators share: their report rows, checks and precision."""

from __future__ import annotations

import contextlib
from typing import Any, NoReturn

import torch
from torch import Tensor

from .._core import private, state, usage
from .._core.errors import UnsupportedError
from .._core.registry import emulated, unsupported
from . import graph_recording

UNFUSED = "torch's own operators, unfused"
_have_autocast: set[str] = set()  # device types


def note(call: str, route: str = UNFUSED) -> None:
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
    if device_type not in _have_autocast and private.is_autocast_available(device_type):
        _have_autocast.add(device_type)
    return device_type in _have_autocast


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


def is_training(*tensors: Tensor | None) -> bool:
    """Whether autograd will ask for the gradient of any of these."""
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor is not None and tensor.requires_grad:
                return True
    return False


def require(condition: object, message: str) -> None:
    """An argument check of a compiled extension's, which raises RuntimeError."""
    if not condition:
        raise RuntimeError(message)
