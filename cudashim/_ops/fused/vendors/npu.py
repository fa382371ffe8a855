"""Ascend's operators, within the limits that op-plugin documents for the A2 and A3 cards."""

from __future__ import annotations

import torch
from torch import Tensor

from ..kernel import Kernel, at_full_width, has_operator, joined

_MAX_ROWS = 200_000
_MAX_LOGITS = 1 << 27  # it keeps a float32 copy of them for the backward pass


def _takes_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, rms: bool
) -> bool:
    has_weight = weight is not None and weight.dtype in (x.dtype, torch.float32)
    return rms and has_weight and bias is None and 2 <= x.ndim <= 8


def _norm(x: Tensor, weight: Tensor, bias: None, eps: float, rms: bool) -> Tensor:
    return torch.ops.npu.npu_rms_norm(x, weight, eps)[0]


def _takes_rotary(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> bool:
    batch, _, heads, dim = x.shape
    count = batch * heads if interleaved else max(batch, heads)
    return cos.dtype == sin.dtype == x.dtype and dim < 896 and count < 1000


def _rotary(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    tables = (at_full_width(table, interleaved)[None, :, None] for table in (cos, sin))
    return torch.ops.npu.npu_rotary_mul(x, *tables, *(["interleave"] if interleaved else []))


def _swiglu(gate: Tensor, signal: Tensor | None) -> Tensor:
    return torch.ops.npu.npu_swiglu(joined(gate, signal), -1)


def _takes_logits(logits: Tensor, labels: Tensor) -> bool:
    return len(logits) <= _MAX_ROWS and logits.numel() <= _MAX_LOGITS


def _cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """The loss has the dtype of the logits, and must be float32."""
    return torch.ops.npu.npu_cross_entropy_loss(logits.float(), labels, reduction="none")[0]


KERNELS = [
    Kernel(operation, name, has_operator("npu", name), accepts, compute)  # type: ignore[arg-type]
    for operation, name, accepts, compute in (
        ("norm", "npu_rms_norm", _takes_norm, _norm),
        ("rotary", "npu_rotary_mul", _takes_rotary, _rotary),
        ("swiglu", "npu_swiglu", lambda gate, signal: gate.ndim <= 8, _swiglu),
        ("cross entropy", "npu_cross_entropy_loss", _takes_logits, _cross_entropy),
    )
]
