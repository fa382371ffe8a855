"""Operators that take 16-bit floats on CUDA, and not on the CPU."""

from __future__ import annotations

from typing import Any

import torch

from ..._core import usage
from ..._core.registry import Patch, Record, emulated
from ..._core.wrappers import Args, Kwargs, argument, with_argument, wrap_unless_native
from . import on_host

_WIDENED = emulated("the CPU has no 16-bit kernel for it, so it is computed in float32")


def _in_float32(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
    input = argument(args, kwargs, 0, "input")
    if not isinstance(input, torch.Tensor) or input.dtype not in (torch.float16, torch.bfloat16):
        return wrapped(*args, **kwargs)
    usage.note(f"torch.ops.aten.{wrapped.__name__}", _WIDENED)
    args, kwargs = with_argument(args, kwargs, 0, "input", input.float())
    return wrapped(*args, **kwargs).to(input.dtype)


_WIDENING = wrap_unless_native(_in_float32)
PATCHES: list[Record] = [
    Patch("torch.nn.functional:avg_pool3d", _WIDENING, only_if=on_host),
    Patch("torch._C._nn:_upsample_bilinear2d_aa", _WIDENING, only_if=on_host),
    Patch("torch._C._nn:_upsample_bicubic2d_aa", _WIDENING, only_if=on_host),
]
