"""RMS norm, as flash_attn's `dropout_layer_norm` extension offers it."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from . import _norms

dropout_add_rms_norm = _norms.dropout_add(rms=True)
dropout_add_rms_norm_subset = _norms.dropout_add_subset(rms=True)
dropout_add_rms_norm_parallel_residual = _norms.dropout_add_parallel(rms=True)


def rms_norm(x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    return dropout_add_rms_norm(x, None, weight, None, 0.0, epsilon)


class RMSNorm(_norms.Norm):
    def __init__(
        self, hidden_size: int, eps: float = 1e-5, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__(hidden_size, eps, device, dtype)

    def forward(self, x: Tensor) -> Tensor:
        return rms_norm(x, self.weight, self.eps)


class DropoutAddRMSNorm(_norms.DropoutAddNorm):
    function = staticmethod(dropout_add_rms_norm)
