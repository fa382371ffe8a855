"""CUDA's autocast rules, for the operators where the CPU's own differ.

The CPU's leave `sum`, `exp` and the like in half precision, where they overflow. The lists are
those of torch's `ATen/autocast_mode.h`; an entry counts only if this torch has it for CUDA.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import torch

from ..._core import patcher, private, views
from ..._core.registry import Hook, Kernel, Record
from . import on_host

_LOWER = """addmv addr mv einsum chain_matmul linalg_multi_dot linalg_vecdot lstm_cell gru_cell
    rnn_tanh_cell rnn_relu_cell convolution _convolution cudnn_convolution
    cudnn_convolution_transpose _scaled_dot_product_flash_attention _thnn_fused_lstm_cell
    _thnn_fused_gru_cell"""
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
_WIDEST = "addcdiv addcmul atan2 bilinear cross dot vdot index_put tensordot scatter_add"
# CUDA leaves these in their input's precision. The CPU widens them, lacking half kernels.
_AS_THE_INPUT = """reflection_pad1d reflection_pad2d replication_pad1d replication_pad2d
    replication_pad3d avg_pool3d adaptive_avg_pool3d adaptive_max_pool3d max_pool3d max_unpool2d
    max_unpool3d fractional_max_pool2d fractional_max_pool3d trace"""
# CUDA casts these once, at the door. The CPU does so only after it has chosen oneDNN, which on
# most processors has no float16 kernel.
_RECURRENT = "lstm gru rnn_tanh rnn_relu"

_AUTOCAST = private.DispatchKeySet(private.DispatchKey.AutocastCPU)


def _is_eligible(value: Any) -> bool:
    is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
    return is_float and value.is_cpu and value.dtype is not torch.float64


def _run_in(dtype: torch.dtype | None, op: Any, args: Any, kwargs: Any) -> Any:
    def cast(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(dtype) if _is_eligible(tensor) else tensor

    with private.ExcludeDispatchKeyGuard(_AUTOCAST):
        if dtype is not None:
            args, kwargs = private.tree_map_only(torch.Tensor, cast, (args, kwargs))
        return op(*args, **kwargs)


def _lower(op: Any, *args: Any, **kwargs: Any) -> Any:
    return _run_in(torch.get_autocast_dtype("cpu"), op, args, kwargs)


def _float32(op: Any, *args: Any, **kwargs: Any) -> Any:
    return _run_in(torch.float32, op, args, kwargs)


def _float32_unless_told(op: Any, *args: Any, **kwargs: Any) -> Any:
    told = any(isinstance(value, torch.dtype) for value in (*args, *kwargs.values()))
    return _run_in(None if told else torch.float32, op, args, kwargs)


def _widest(op: Any, *args: Any, **kwargs: Any) -> Any:
    dtypes = {value.dtype for value in private.tree_leaves((args, kwargs)) if _is_eligible(value)}
    return _run_in(torch.float32 if len(dtypes) > 1 else None, op, args, kwargs)


def _as_the_input(op: Any, *args: Any, **kwargs: Any) -> Any:
    result = _float32(op, *args, **kwargs)
    if not views.redirecting():
        return result
    return private.tree_map_only(
        torch.Tensor, lambda t: t.to(args[0].dtype) if _is_eligible(t) else t, result
    )


def _recurrent(op: Any, *args: Any) -> Any:
    return _lower(op, *args) if views.redirecting() else op.decompose(*args)


def _unless_native(rule: Callable[..., Any]) -> Callable[..., Any]:
    def run(op: Any, *args: Any, **kwargs: Any) -> Any:
        if views.redirecting():
            return rule(op, *args, **kwargs)
        with private.ExcludeDispatchKeyGuard(_AUTOCAST):
            return op(*args, **kwargs)

    return run


def _has_rule(name: str, key: str) -> bool:
    operator = f"aten::{name}"
    exists = private.dispatch_has_kernel(operator)
    return exists and private.dispatch_has_kernel_for_dispatch_key(operator, key)


def _rules() -> Iterator[tuple[str, Callable[..., Any]]]:
    lists = (
        (_LOWER, _lower),
        (_FLOAT32, _float32),
        (_FLOAT32_UNLESS_TOLD, _float32_unless_told),
        (_WIDEST, _widest),
    )
    for names, rule in lists:
        for name in names.split():
            if _has_rule(name, "AutocastCUDA") and not _has_rule(name, "AutocastCPU"):
                yield name, _unless_native(rule)
    for name in _AS_THE_INPUT.split():
        if _has_rule(name, "AutocastCPU") and not _has_rule(name, "AutocastCUDA"):
            yield name, _as_the_input
    for layer in _RECURRENT.split():
        yield from ((f"{layer}.{overload}", _recurrent) for overload in ("input", "data"))


def _register(module: ModuleType) -> None:
    patcher.apply(Kernel(f"aten::{name}", "AutocastCPU", rule) for name, rule in _rules())


PATCHES: list[Record] = [Hook("torch", _register, only_if=on_host)]
