"""Norms that compute in float32. Under autocast they take and give its dtype, unlike torch's.

`memory_efficient` only chooses which tensor apex keeps for the backward pass.
"""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cudashim._ops.common import autocast_dtype, is_off_device
from cudashim._ops.fused import normalize


def _norm(
    x: Tensor,
    weight: Any,
    bias: Any,
    shape: Sequence[int],
    eps: float,
    rms: bool,
    mixed: bool = False,
) -> Tensor:
    """A mixed norm gives the dtype of its weight."""
    if (narrow := autocast_dtype(x)) and x.dtype is not torch.float64:
        x, weight, bias = (None if t is None else t.to(narrow) for t in (x, weight, bias))  # type: ignore[assignment]
    given = x.dtype
    dtype = weight.dtype if mixed and not is_off_device(x) else given
    if dtype is not given and dtype.itemsize >= given.itemsize:
        x = x.float()
    out = normalize("apex.normalization", x, shape, weight, bias, eps, rms)
    return out if out.dtype is dtype else out.to(dtype)


def fused_layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    eps: float = 1e-6,
    memory_efficient: bool = False,
) -> Tensor:
    return _norm(input, None, None, normalized_shape, eps, rms=False)


def fused_layer_norm_affine(
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    normalized_shape: Sequence[int],
    eps: float = 1e-6,
    memory_efficient: bool = False,
) -> Tensor:
    return _norm(input, weight, bias, normalized_shape, eps, rms=False)


def mixed_dtype_fused_layer_norm_affine(
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    normalized_shape: Sequence[int],
    eps: float = 1e-6,
    memory_efficient: bool = False,
) -> Tensor:
    return _norm(input, weight, bias, normalized_shape, eps, rms=False, mixed=True)


def fused_rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    eps: float = 1e-6,
    memory_efficient: bool = False,
) -> Tensor:
    return _norm(input, None, None, normalized_shape, eps, rms=True)


def fused_rms_norm_affine(
    input: Tensor,
    weight: Tensor,
    normalized_shape: Sequence[int],
    eps: float = 1e-6,
    memory_efficient: bool = False,
) -> Tensor:
    return _norm(input, weight, None, normalized_shape, eps, rms=True)


def mixed_dtype_fused_rms_norm_affine(
    input: Tensor,
    weight: Tensor,
    normalized_shape: Sequence[int],
    eps: float = 1e-6,
    memory_efficient: bool = False,
) -> Tensor:
    return _norm(input, weight, None, normalized_shape, eps, rms=True, mixed=True)


def manual_rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None, eps: float
) -> Tensor:
    return _norm(input, weight, None, normalized_shape, eps, rms=True)


class FusedLayerNormAffineFunction:
    apply = staticmethod(fused_layer_norm_affine)


class FusedRMSNormAffineFunction:
    apply = staticmethod(fused_rms_norm_affine)


class _Norm(nn.Module):
    _names = ("weight",)
    _mixed = False
    if TYPE_CHECKING:  # TorchScript would take these for the attributes' types
        weight: Any
        bias: Any

    def __init__(
        self,
        normalized_shape: Any,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        memory_efficient: bool = False,
    ) -> None:
        super().__init__()
        if isinstance(normalized_shape, numbers.Integral):
            normalized_shape = [normalized_shape]
        self.normalized_shape = torch.Size(normalized_shape)
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self.memory_efficient = memory_efficient
        for name in self._names:
            value = nn.Parameter(torch.empty(self.normalized_shape)) if elementwise_affine else None
            self.register_parameter(name, value)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for name in self._names if self.elementwise_affine else ():
            nn.init.constant_(getattr(self, name), float(name == "weight"))

    def extra_repr(self) -> str:
        return (
            f"{self.normalized_shape}, eps={self.eps}, elementwise_affine={self.elementwise_affine}"
        )


class FusedLayerNorm(_Norm):
    _names = ("weight", "bias")  # type: ignore[assignment]

    def forward(self, input: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)
        else:
            parameters = (self.weight, self.bias)
            return _norm(input, *parameters, self.normalized_shape, self.eps, False, self._mixed)


class FusedRMSNorm(_Norm):
    def forward(self, input: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            return torch.rms_norm(input, self.normalized_shape, self.weight, self.eps)
        else:
            return _norm(
                input, self.weight, None, self.normalized_shape, self.eps, True, self._mixed
            )


class _Mixed(_Norm):
    _mixed = True

    def __init__(
        self,
        normalized_shape: Any,
        eps: float = 1e-5,
        *,
        memory_efficient: bool = False,
        **kwargs: Any,
    ) -> None:
        if not kwargs.get("elementwise_affine", True):
            raise RuntimeError(
                f"{type(self).__name__} does not support `elementwise_affine = False`"
            )
        super().__init__(normalized_shape, eps, True, memory_efficient)


class MixedFusedLayerNorm(_Mixed, FusedLayerNorm):
    pass


class MixedFusedRMSNorm(_Mixed, FusedRMSNorm):
    pass
