"""flash-attention's separately built norm extension, which programs wrap in their own autograd.

Tensors are (rows, width). Its subset and parallel forms are not provided.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from cudashim._ops.common import note, refuse


def _refuse_subsets(*subsets: Any) -> None:
    if any(subset is not None for subset in subsets):
        refuse("dropout_layer_norm", "its row subsets are not provided", "Index the rows first.")


def _factor(rowscale: Tensor | None, kept: Tensor | None, dropout_p: float) -> Any:
    factor = 1.0 if rowscale is None else rowscale.float()[:, None]
    return factor if kept is None or not dropout_p else factor * kept / (1 - dropout_p)


@torch.no_grad()
def dropout_add_ln_fwd(
    x0: Tensor,
    residual: Tensor | None,
    gamma: Tensor,
    beta_: Tensor | None,
    rowscale_: Tensor | None,
    colscale_: Tensor | None,
    x0_subset_: Any,
    z_subset_: Any,
    dropout_p: float,
    epsilon: float,
    rowscale_const: float,
    z_numrows: int,
    gen_: Any,
    residual_in_fp32: bool = False,
    is_rms_norm: bool = False,
) -> list[Any]:
    """The result, the sum unless it is x0, the dropout mask, the means and 1 / the deviations."""
    _refuse_subsets(x0_subset_, z_subset_)
    note("dropout_layer_norm.dropout_add_ln_fwd")
    kept = None
    if dropout_p:
        draws = torch.rand(x0.shape, generator=gen_, device=x0.device, dtype=torch.float32)
        kept = (draws >= dropout_p).to(torch.uint8)
    total = x0.float() * _factor(rowscale_, kept, dropout_p)
    if colscale_ is not None:
        total *= colscale_
    sum_dtype = torch.float32 if residual_in_fp32 else x0.dtype
    if residual is not None:
        total += residual
        sum_dtype = residual.dtype
    mean = total.mean(1)
    centred = total if is_rms_norm else total - mean[:, None]
    rsigma = (centred.square().mean(1) + epsilon).rsqrt()
    out = centred * rsigma[:, None] * gamma
    if beta_ is not None:
        out += beta_
    unchanged = all(part is None for part in (residual, rowscale_, colscale_, kept))
    saved = None if unchanged and sum_dtype == x0.dtype else total.to(sum_dtype)
    return [out.to(x0.dtype), saved, kept, mean, rsigma]


@torch.no_grad()
def dropout_add_ln_bwd(
    dz: Tensor,
    dx_: Tensor | None,
    x: Tensor,
    x0_: Tensor | None,
    dmask_: Tensor | None,
    mu: Tensor,
    rsigma: Tensor,
    gamma: Tensor,
    rowscale_: Tensor | None,
    colscale_: Tensor | None,
    x0_subset_: Any,
    z_subset_: Any,
    dropout_p: float,
    rowscale_const: float,
    x0_numrows: int,
    has_residual: bool,
    is_rms_norm: bool = False,
) -> list[Any]:
    """The gradients of x0, the residual, gamma and beta, and then of any column scale.

    Each weight's gradient comes again as the kernel's partial sums, of which there is one here.
    """
    _refuse_subsets(x0_subset_, z_subset_)
    upstream = dz.float()
    normal = (x.float() if is_rms_norm else x - mu[:, None]) * rsigma[:, None]
    weighted = upstream * gamma
    d_total = weighted - normal * (weighted * normal).mean(1, keepdim=True)
    if not is_rms_norm:
        d_total -= weighted.mean(1, keepdim=True)
    d_total *= rsigma[:, None]
    if dx_ is not None:
        d_total += dx_
    d_scaled = d_total * _factor(rowscale_, dmask_, dropout_p)
    dx0 = d_scaled if colscale_ is None else d_scaled * colscale_
    dgamma, dbeta = (upstream * normal).sum(0), upstream.sum(0)
    results = [dx0.to(dz.dtype), d_total.to(x.dtype) if has_residual else None]
    results += [dgamma.to(gamma.dtype), dbeta.to(gamma.dtype), dgamma[None], dbeta[None]]
    if colscale_ is not None and x0_ is not None:
        dcolscale = (d_scaled * x0_).sum(0)
        results += [dcolscale.to(gamma.dtype), dcolscale[None]]
    return results
