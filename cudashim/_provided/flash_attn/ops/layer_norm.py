"""Layer norm, as flash_attn's `dropout_layer_norm` extension offers it."""

from __future__ import annotations

from torch import Tensor

from . import _norms

dropout_add_layer_norm = _norms.dropout_add(rms=False)
dropout_add_layer_norm_subset = _norms.dropout_add_subset(rms=False)
dropout_add_layer_norm_parallel_residual = _norms.dropout_add_parallel(rms=False)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor | None, epsilon: float) -> Tensor:
    return dropout_add_layer_norm(x, None, weight, bias, 0.0, epsilon)


class DropoutAddLayerNorm(_norms.DropoutAddNorm):
    has_bias = True
    function = staticmethod(dropout_add_layer_norm)
