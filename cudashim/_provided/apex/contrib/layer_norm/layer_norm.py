"""Layer norm over the last dimension."""

from __future__ import annotations

from torch import Tensor

from ...normalization.fused_layer_norm import FusedLayerNorm, fused_layer_norm_affine


class FastLayerNormFN:
    @staticmethod
    def apply(
        x: Tensor, gamma: Tensor, beta: Tensor, epsilon: float, memory_efficient: bool = False
    ) -> Tensor:
        return fused_layer_norm_affine(x, gamma, beta, gamma.shape, epsilon)


class FastLayerNorm(FusedLayerNorm):
    def __init__(self, hidden_size: int, eps: float = 1e-5, memory_efficient: bool = False) -> None:
        super().__init__(hidden_size, eps, True, memory_efficient)
        self.epsilon = eps
