"""The operators that torch_musa 2.7.1 adds to its patched torch, from its source."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

from ..kernel import Kernel, at_full_width, has_operator, joined


def _takes_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, rms: bool
) -> bool:
    return rms and bias is None and (weight is None or weight.dtype == x.dtype)


def _norm(x: Tensor, weight: Tensor | None, bias: None, eps: float, rms: bool) -> Tensor:
    return torch.ops.aten._fused_rmsnorm_forward(x, x.shape[-1:], eps, weight)[0]


def _takes_rotary(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> bool:
    """The source does not show how interleaved angles are laid out."""
    return not interleaved


def _rotary(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    """It takes angles, so what xPos and YaRN have multiplied the tables by is applied after it."""
    cos, sin = (at_full_width(table.float(), interleaved) for table in (cos, sin))
    turned = F.rope(x, torch.atan2(sin, cos), False, True)  # type: ignore[attr-defined]
    return (turned * torch.hypot(cos, sin)[:, None]).to(x.dtype)


def _swiglu(gate: Tensor, signal: Tensor | None) -> Tensor:
    return F.swish_glu(joined(gate, signal))  # type: ignore[attr-defined]


_RMS_NORM = "_fused_rmsnorm_forward"
KERNELS = [
    Kernel("norm", _RMS_NORM, has_operator("aten", _RMS_NORM), _takes_norm, _norm),
    Kernel("rotary", "F.rope", lambda: hasattr(F, "rope"), _takes_rotary, _rotary),
    Kernel("swiglu", "F.swish_glu", lambda: hasattr(F, "swish_glu"), lambda *_: True, _swiglu),
]
