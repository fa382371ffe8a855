"""RMS norm for inference."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from cudashim._ops.common import is_training
from cudashim._ops.fused import normalize


def _refuse_gradients(*tensors: Tensor | None) -> None:
    if is_training(*tensors):
        raise ValueError("Gradients not supported.")


def rms_norm(x: Tensor, weight: Tensor | None, eps: float = 1e-6) -> Tensor:
    _refuse_gradients(x, weight)
    return normalize("xformers.ops.rms_norm", x, x.shape[-1:], weight, None, eps, rms=True).to(
        x.dtype
    )


def rms_norm_add(x: Tensor, y: Tensor, weight: Tensor | None, eps: float = 1e-6) -> Tensor:
    """y is added to x in place first."""
    _refuse_gradients(x, y, weight)
    return rms_norm(x.add_(y), weight, eps)


class RMSNorm(nn.Module):
    def __init__(self, dim: int, include_weight: bool = True, eps: float = 1e-6) -> None:
        super().__init__()
        self.eps = eps
        self.weight = nn.Parameter(torch.ones(dim)) if include_weight else None

    def forward(self, x: Tensor) -> Tensor:
        return rms_norm(x, self.weight, self.eps)

    def increment_and_forward_(self, x: Tensor, y: Tensor) -> Tensor:
        return rms_norm_add(x, y, self.weight, self.eps)
