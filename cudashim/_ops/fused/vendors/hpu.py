"""Gaudi's FusedRMSNorm, from the source of its PyTorch bridge 1.19."""

from __future__ import annotations

import sys

from torch import Tensor

from ..kernel import Kernel, has_module

_MODULE = "habana_frameworks.torch.hpex.normalization"
_is_offered = has_module(_MODULE, plugin="habana_frameworks.torch")


def _takes_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, rms: bool
) -> bool:
    return rms and bias is None and weight is not None and weight.dtype == x.dtype


def _norm(x: Tensor, weight: Tensor, bias: None, eps: float, rms: bool) -> Tensor:
    return sys.modules[_MODULE].FusedRMSNorm.apply(x, weight, eps)


KERNELS = [Kernel("norm", "FusedRMSNorm", _is_offered, _takes_norm, _norm)]
