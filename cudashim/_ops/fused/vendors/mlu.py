"""Cambricon's torch_mlu_ops, from a third party's copy of its Python source.

It is a package of its own, written for inference: its operators have no gradients.
"""

from __future__ import annotations

import sys
from typing import Any

import torch
from torch import Tensor

from ..kernel import Kernel, at_full_width, has_module

_MODULE = "torch_mlu_ops"
_is_offered = has_module(_MODULE, plugin="torch_mlu")


def _takes_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, rms: bool
) -> bool:
    return x.ndim > 1 and all(part is None or part.dtype == x.dtype for part in (weight, bias))


def _norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, rms: bool) -> Tensor:
    kernel = getattr(sys.modules[_MODULE], "fused_rms_norm" if rms else "fused_layer_norm")
    return kernel(x.contiguous(), None, weight, bias, None, eps, False)


def _takes_rotary(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> bool:
    return cos.dtype == sin.dtype == x.dtype and x.shape[3] <= 256 and len(x) <= 10240


class _Rotary(torch.autograd.Function):
    """The gradient is the rotation back, which the same kernel computes."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
        ctx.save_for_backward(cos, sin)
        ctx.interleaved = interleaved
        out = x.clone(memory_format=torch.contiguous_format)  # it works in place
        tables = (at_full_width(table, interleaved) for table in (sin, cos))
        how = (None, None, interleaved, False, False, x.shape[1])
        sys.modules[_MODULE].apply_rotary(out, *tables, *how)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        cos, sin = ctx.saved_tensors
        return _Rotary.apply(grad, cos, -sin, ctx.interleaved), None, None, None


KERNELS = [
    Kernel("norm", "torch_mlu_ops' norm", _is_offered, _takes_norm, _norm, has_gradient=False),
    Kernel("rotary", "torch_mlu_ops.apply_rotary", _is_offered, _takes_rotary, _Rotary.apply),
]
