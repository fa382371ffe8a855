"""Layer and RMS norm, with the options of flash_attn's Triton kernels."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from cudashim._ops.common import autocast_dtype

from ..._releases import as_claimed
from .._norms import Norm, add_and_normalize, one_or_all


@as_claimed
def layer_norm_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None = None,
    x1: Tensor | None = None,
    weight1: Tensor | None = None,
    bias1: Tensor | None = None,
    eps: float = 1e-6,
    dropout_p: float = 0.0,
    rowscale: Tensor | None = None,
    prenorm: bool = False,
    residual_in_fp32: bool = False,
    zero_centered_weight: bool = False,
    is_rms_norm: bool = False,
    return_dropout_mask: bool = False,
    out_dtype: torch.dtype | None = None,
    out: Tensor | None = None,
    residual_out: Tensor | None = None,
) -> Any:
    assert x1 is None or rowscale is None, "rowscale is not supported with parallel LayerNorm"
    branches = [x] if x1 is None else [x, x1]
    affines = [(weight, bias)] if weight1 is None else [(weight, bias), (weight1, bias1)]
    if zero_centered_weight:
        affines = [(centred.float() + 1, shift) for centred, shift in affines]
    factors = [] if rowscale is None else [rowscale.reshape(*x.shape[:-1], 1)]
    out_dtype = out_dtype if out is None else out.dtype
    results, total, masks = add_and_normalize(
        branches,
        residual,
        affines,
        eps,
        is_rms_norm,
        dropout_p,
        factors,
        residual_in_fp32,
        out_dtype,
    )
    for buffer, value in ((out, results[0]), (residual_out, total)):
        if buffer is not None:
            buffer.detach().copy_(value.detach().view(buffer.shape))
    shown_masks = [*masks, None][:2] if return_dropout_mask else []
    return one_or_all(*results, *([total] if prenorm else []), *shown_masks)


_any_norm = getattr(layer_norm_fn, "__wrapped__", layer_norm_fn)  # with every parameter


@as_claimed
def rms_norm_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None = None,
    x1: Tensor | None = None,
    weight1: Tensor | None = None,
    bias1: Tensor | None = None,
    eps: float = 1e-6,
    dropout_p: float = 0.0,
    rowscale: Tensor | None = None,
    prenorm: bool = False,
    residual_in_fp32: bool = False,
    zero_centered_weight: bool = False,
    return_dropout_mask: bool = False,
    out_dtype: torch.dtype | None = None,
    out: Tensor | None = None,
    residual_out: Tensor | None = None,
) -> Any:
    inputs = (x, weight, bias, residual, x1, weight1, bias1)
    options = (eps, dropout_p, rowscale, prenorm, residual_in_fp32, zero_centered_weight)
    return _any_norm(*inputs, *options, True, return_dropout_mask, out_dtype, out, residual_out)


def layer_norm_linear_fn(
    x: Tensor,
    norm_weight: Tensor,
    norm_bias: Tensor | None,
    linear_weight: Tensor,
    linear_bias: Tensor | None,
    residual: Tensor | None = None,
    eps: float = 1e-6,
    prenorm: bool = False,
    residual_in_fp32: bool = False,
    is_rms_norm: bool = False,
) -> Any:
    dtype = autocast_dtype(x) or x.dtype
    (normal,), total, _ = add_and_normalize(
        [x],
        residual,
        [(norm_weight, norm_bias)],
        eps,
        is_rms_norm,
        0.0,
        (),
        residual_in_fp32,
        dtype,
    )
    linear_bias = None if linear_bias is None else linear_bias.to(dtype)
    out = torch.nn.functional.linear(normal, linear_weight.to(dtype), linear_bias)
    return (out, total) if prenorm else out


class RMSNorm(Norm):
    @as_claimed
    def __init__(
        self,
        hidden_size: int,
        eps: float = 1e-5,
        dropout_p: float = 0.0,
        zero_centered_weight: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(hidden_size, eps, device, dtype)
        self.drop = torch.nn.Dropout(dropout_p) if dropout_p > 0 else None
        self.zero_centered_weight = zero_centered_weight
        self.reset_parameters()

    def reset_parameters(self) -> None:
        torch.nn.init.constant_(self.weight, 0.0 if self.zero_centered_weight else 1.0)

    def forward(
        self,
        x: Tensor,
        residual: Tensor | None = None,
        prenorm: bool = False,
        residual_in_fp32: bool = False,
    ) -> Any:
        dropout_p = self.drop.p if self.drop is not None and self.training else 0.0
        options = (self.eps, dropout_p, None, prenorm, residual_in_fp32, self.zero_centered_weight)
        return _any_norm(x, self.weight, self.bias, residual, None, None, None, *options, True)
