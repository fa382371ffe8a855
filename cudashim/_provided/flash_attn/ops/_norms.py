"""Dropout, a residual connection and a norm: the computation under all of flash_attn's norms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from cudashim._ops.common import wide
from cudashim._ops.fused import normalize


def add_and_normalize(
    branches: Sequence[Tensor],
    residual: Tensor | None,
    affines: Sequence[tuple[Tensor, Tensor | None]],
    eps: float,
    rms: bool,
    dropout_p: float = 0.0,
    factors: Sequence[Tensor | None] = (),
    residual_in_fp32: bool = False,
    out_dtype: torch.dtype | None = None,
) -> tuple[list[Tensor], Tensor, list[Tensor | None]]:
    """A result for each weight and bias, the sum that was normalized, and each branch's mask."""
    call = "flash_attn.ops.rms_norm" if rms else "flash_attn.ops.layer_norm"
    x = branches[0]
    is_alone = len(branches) == len(affines) == 1 and residual is None and not factors
    if is_alone and not (dropout_p or residual_in_fp32 or out_dtype):  # quickly, for what is usual
        out = normalize(call, x, x.shape[-1:], *affines[0], eps, rms)
        return [out if out.dtype is x.dtype else out.to(x.dtype)], x, [None]
    terms, masks = [], []
    for branch in branches:
        assert branch.shape == x.shape, "both inputs must have the same shape"
        kept = torch.rand_like(branch, dtype=torch.float32) >= dropout_p if dropout_p else None
        for factor in (*factors, kept):
            if factor is not None:
                branch = branch.to(wide(x.dtype)) * factor
        terms.append(branch / (1 - dropout_p) if dropout_p else branch)
        masks.append(kept)
    sum_dtype = torch.float32 if residual_in_fp32 else x.dtype
    if residual is not None:
        assert residual.shape == x.shape, "the residual must have the shape of the input"
        terms.append(residual)
        sum_dtype = residual.dtype
    total = terms[0]
    for term in terms[1:]:
        total = total.to(wide(x.dtype)) + term
    if out_dtype not in (None, total.dtype):
        total = total.to(wide(x.dtype))
    results = [
        normalize(call, total, x.shape[-1:], weight, bias, eps, rms).to(out_dtype or x.dtype)
        for weight, bias in affines
    ]
    return results, total.to(sum_dtype), masks


def _as_bytes(mask: Tensor | None, x: Tensor) -> Tensor:
    return torch.ones_like(x, dtype=torch.uint8) if mask is None else mask.to(torch.uint8)


def one_or_all(*results: Any) -> Any:
    return results[0] if len(results) == 1 else results


def dropout_add(rms: bool) -> Any:
    """flash_attn has the same function for both kinds of norm."""

    def dropout_add_norm(
        x0: Tensor,
        residual: Tensor | None,
        weight: Tensor,
        bias: Tensor | None,
        dropout_p: float,
        epsilon: float,
        rowscale: Tensor | None = None,
        layerscale: Tensor | None = None,
        prenorm: bool = False,
        residual_in_fp32: bool = False,
        return_dropout_mask: bool = False,
    ) -> Any:
        by_row = None if rowscale is None else rowscale.reshape(*x0.shape[:-1], 1)
        factors = [factor for factor in (by_row, layerscale) if factor is not None]
        (out,), total, (mask,) = add_and_normalize(
            [x0], residual, [(weight, bias)], epsilon, rms, dropout_p, factors, residual_in_fp32
        )
        masks = [_as_bytes(mask, x0)] if return_dropout_mask else []
        return one_or_all(out, *([total] if prenorm else []), *masks)

    return dropout_add_norm


def dropout_add_subset(rms: bool) -> Any:
    """For stochastic depth. A subset gives each row's number, from 1, or 0 if it is left out."""

    def dropout_add_norm_subset(
        x0: Tensor,
        residual: Tensor | None,
        weight: Tensor,
        bias: Tensor | None,
        dropout_p: float,
        epsilon: float,
        layerscale: Tensor | None = None,
        x0_subset: Tensor | None = None,
        out_subset: Tensor | None = None,
        rowscale_const: float = 1.0,
        out_numrows: int = 0,
        prenorm: bool = False,
        residual_in_fp32: bool = False,
        return_dropout_mask: bool = False,
    ) -> Any:
        shape, width = (-1, *x0.shape[1:]), x0.shape[-1]
        rows, factors = x0.reshape(-1, width), [layerscale]
        if x0_subset is not None:
            rows = torch.cat((rows.new_zeros(1, width), rows)).index_select(0, x0_subset.flatten())
            factors.append(rows.new_full((1,), rowscale_const, dtype=torch.float32))
        residual = None if residual is None else residual.reshape(-1, width)
        (out,), total, (mask,) = add_and_normalize(
            [rows], residual, [(weight, bias)], epsilon, rms, dropout_p, factors, residual_in_fp32
        )
        results = [_chosen(out, out_subset, out_numrows).view(shape)]
        results += [total.view(shape)] if prenorm else []
        if return_dropout_mask:
            kept = _chosen(_as_bytes(mask, rows), x0_subset, x0.numel() // width)
            results.append(kept.view(x0.shape))
        return one_or_all(*results)

    return dropout_add_norm_subset


def _chosen(rows: Tensor, subset: Tensor | None, count: int) -> Tensor:
    if subset is None:
        return rows
    places = torch.arange(len(rows), device=rows.device)
    sources = places.new_zeros(count + 1).scatter_(0, subset.flatten().long(), places)
    return rows.index_select(0, sources[1:])


def dropout_add_parallel(rms: bool) -> Any:
    def dropout_add_norm_parallel_residual(
        x0: Tensor,
        x1: Tensor | None,
        residual: Tensor | None,
        weight0: Tensor,
        bias0: Tensor | None,
        weight1: Tensor | None,
        bias1: Tensor | None,
        dropout_p: float,
        epsilon: float,
        prenorm: bool = False,
        residual_in_fp32: bool = False,
        return_dropout_mask: bool = False,
    ) -> Any:
        branches = [x0] if x1 is None else [x0, x1]
        affines = [(weight0, bias0)] if weight1 is None else [(weight0, bias0), (weight1, bias1)]
        outs, total, masks = add_and_normalize(
            branches, residual, affines, epsilon, rms, dropout_p, (), residual_in_fp32
        )
        results = [*outs, None][:2] + ([total] if prenorm else [])
        if return_dropout_mask:
            results += [_as_bytes(mask, x0) for mask in [*masks, None][:2]]
        return tuple(results)

    return dropout_add_norm_parallel_residual


class Norm(torch.nn.Module):
    """A weight, and for layer norm a bias."""

    has_bias = False

    def __init__(self, hidden_size: int, eps: float, device: Any, dtype: Any) -> None:
        super().__init__()
        self.eps = eps
        self.weight = torch.nn.Parameter(torch.empty(hidden_size, device=device, dtype=dtype))
        bias = torch.nn.Parameter(torch.empty_like(self.weight)) if self.has_bias else None
        self.register_parameter("bias", bias)
        Norm.reset_parameters(self)

    bias: Any

    def reset_parameters(self) -> None:
        torch.nn.init.ones_(self.weight)
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)


class DropoutAddNorm(Norm):
    function: Any

    def __init__(
        self,
        hidden_size: int,
        prenorm: bool = False,
        p: float = 0.0,
        eps: float = 1e-5,
        residual_in_fp32: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(hidden_size, eps, device, dtype)
        self.prenorm, self.p, self.residual_in_fp32 = prenorm, p, residual_in_fp32

    def forward(self, x0: Tensor, residual: Tensor | None = None) -> Any:
        dropout_p = self.p if self.training else 0.0
        how = {"prenorm": self.prenorm, "residual_in_fp32": self.residual_in_fp32}
        return self.function(x0, residual, self.weight, self.bias, dropout_p, self.eps, **how)
