"""Layer and RMS norm."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from ..common import autocast_dtype, note, wide, without_autocast
from .routing import Operation, by_kernel, has_kernel, like

# Until then torch's RMS norm rounded before it multiplied by the weight.
_RMS_IS_WIDE = torch.__version__ >= "2.8"


def _plain(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    rms: bool,
    shape: Sequence[int] | None = None,
) -> Tensor:
    dtype = x.dtype
    is_mixed = (weight is not None and weight.dtype is not dtype) or (
        bias is not None and (rms or bias.dtype is not dtype)
    )
    if is_mixed or (rms and not _RMS_IS_WIDE):
        x = x.to(wide(dtype))
        weight = None if weight is None else weight.to(x.dtype)
        bias = None if bias is None else bias.to(x.dtype)
    if autocast_dtype(x) is not None:
        with without_autocast(x):
            return _plain(x, weight, bias, eps, rms, shape)
    shape = shape or x.shape[-1:]
    if not rms:
        return torch.layer_norm(x, shape, weight, bias, eps)
    result = torch.rms_norm(x, shape, weight, eps)
    return result if bias is None else result + bias


def _sample(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, rms: bool
) -> Sequence[object]:
    """With an epsilon large enough to be missed."""
    rows, width = (2, 3, 2, 1, 1, 1, 1, 1)[: x.ndim - 1], x.shape[-1]
    affine = like(weight, width, seed=2), like(bias, width, seed=3)
    return like(x, *rows, width, seed=1), *affine, 0.3, rms


_NORM = Operation("norm", _plain, _sample, {"dx": 0, "dweight": 1, "dbias": 2})


def normalize(
    call: str,
    x: Tensor,
    shape: Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    rms: bool = False,
) -> Tensor:
    """For any mixture of dtypes. The result may be wider than `x`: the caller rounds it."""
    if has_kernel(_NORM, x) and len(shape) == 1 and x.shape[-1] == shape[0]:
        if (out := by_kernel(call, _NORM, x, weight, bias, eps, rms)) is not None:
            return out
    note(call, "torch's own rms_norm" if rms else "torch's own layer_norm")
    return _plain(x, weight, bias, eps, rms, shape)
