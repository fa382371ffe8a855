"""Activations that flash_attn fuses."""

from __future__ import annotations

from torch import Tensor
from torch.nn import functional as F

from cudashim._ops import fused


def gelu_fwd(x: Tensor) -> Tensor:
    return F.gelu(x, approximate="tanh")


fast_gelu_impl = gelu_fwd


def bias_gelu(y: Tensor, bias: Tensor) -> Tensor:
    return gelu_fwd(y + bias).to(y.dtype)


bias_gelu_impl = bias_gelu


def sqrelu_fwd(x: Tensor) -> Tensor:
    positive = x.relu()
    return positive * positive


def swiglu(x: Tensor, y: Tensor) -> Tensor:
    """x is the gate."""
    return fused.swiglu("flash_attn.ops.activations.swiglu", x, y)
