"""The operators that CUDA's autocast runs in float32. Where a backend's does not, sums overflow."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

import torch

from ..._core import dispatch, patcher, private, state, views
from ..._core.registry import Hook, Kernel, Record
from ..records import once_bound

if TYPE_CHECKING:
    from torch._ops import OpOverload

Rule = Callable[..., Any]  # called with the operator, then its arguments
_FLOAT32 = """acos asin cosh erfinv exp expm1 log log10 log2 log1p reciprocal rsqrt sinh tan
    pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar softplus layer_norm native_layer_norm rms_norm
    group_norm frobenius_norm.dim nuclear_norm nuclear_norm.dim cosine_similarity dist pdist renorm
    logsumexp upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d
    _upsample_nearest_exact2d _upsample_nearest_exact3d upsample_linear1d upsample_bilinear2d
    _upsample_bilinear2d_aa upsample_trilinear3d upsample_bicubic2d _upsample_bicubic2d_aa
    norm.Scalar norm.ScalarOpt_dim norm.names_ScalarOpt_dim"""
_FLOAT32_UNLESS_TOLD = """softmax.int log_softmax.int cumprod cumsum linalg_vector_norm
    linalg_matrix_norm linalg_matrix_norm.str_ord sum sum.dim_IntList
    softmax.Dimname log_softmax.Dimname cumprod.dimname cumsum.dimname sum.dim_DimnameList"""


def is_eligible(value: object) -> bool:
    if not isinstance(value, torch.Tensor) or not value.is_floating_point():
        return False
    return value.dtype is not torch.float64 and value.device.type == state.bound().device_type


def run_in(dtype: torch.dtype | None, op: OpOverload, args: Any, kwargs: Any) -> Any:
    def cast(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(dtype) if is_eligible(tensor) else tensor

    with private.ExcludeDispatchKeyGuard(dispatch.key_set(dispatch.own_key("Autocast"))):
        if dtype is not None:
            args, kwargs = private.tree_map_only(torch.Tensor, cast, (args, kwargs))
        return op(*args, **kwargs)


def float32(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    return run_in(torch.float32, op, args, kwargs)


def _float32_unless_told(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    told = any(isinstance(value, torch.dtype) for value in (*args, *kwargs.values()))
    return run_in(None if told else torch.float32, op, args, kwargs)


def has_rule(name: str, key: str) -> bool:
    return dispatch.has_kernel(f"aten::{name}", key)


def add_where_missing(names: str, rule: Rule) -> None:
    def unless_native(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
        return rule(op, *args, **kwargs) if views.redirecting() else run_in(None, op, args, kwargs)

    key = dispatch.own_key("Autocast")
    patcher.apply(
        Kernel(f"aten::{name}", key, unless_native)
        for name in names.split()
        if has_rule(name, "AutocastCUDA") and not has_rule(name, key)
    )


def _register(module: ModuleType) -> None:
    key = dispatch.own_key("Autocast")
    # With no rule even for a product, the backend keeps its lists where they cannot be read.
    if dispatch.is_key(key) and has_rule("mm", key):
        add_where_missing(_FLOAT32, float32)
        add_where_missing(_FLOAT32_UNLESS_TOLD, _float32_unless_told)


PATCHES: list[Record] = [Hook("torch", _register, only_if=once_bound)]
