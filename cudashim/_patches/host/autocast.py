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
from ..cuda.autocast_rules import add_where_missing, float32, has_rule, is_eligible, run_in
from . import on_host

_LOWER = """addmv addr mv einsum chain_matmul linalg_multi_dot linalg_vecdot lstm_cell gru_cell
    rnn_tanh_cell rnn_relu_cell convolution _convolution cudnn_convolution
    cudnn_convolution_transpose _scaled_dot_product_flash_attention _thnn_fused_lstm_cell
    _thnn_fused_gru_cell"""
_WIDEST = "addcdiv addcmul atan2 bilinear cross dot vdot index_put tensordot scatter_add"
# CUDA leaves these in their input's precision. The CPU widens them, lacking half kernels.
_AS_THE_INPUT = """reflection_pad1d reflection_pad2d replication_pad1d replication_pad2d
    replication_pad3d avg_pool3d adaptive_avg_pool3d adaptive_max_pool3d max_pool3d max_unpool2d
    max_unpool3d fractional_max_pool2d fractional_max_pool3d trace"""
# CUDA casts these once, at the door. The CPU does so only after it has chosen oneDNN, which on
# most processors has no float16 kernel.
_RECURRENT = "lstm gru rnn_tanh rnn_relu"


def _lower(op: Any, *args: Any, **kwargs: Any) -> Any:
    return run_in(torch.get_autocast_dtype("cpu"), op, args, kwargs)


def _widest(op: Any, *args: Any, **kwargs: Any) -> Any:
    dtypes = {value.dtype for value in private.tree_leaves((args, kwargs)) if is_eligible(value)}
    return run_in(torch.float32 if len(dtypes) > 1 else None, op, args, kwargs)


def _as_the_input(op: Any, *args: Any, **kwargs: Any) -> Any:
    result = float32(op, *args, **kwargs)
    if not views.redirecting():
        return result
    return private.tree_map_only(
        torch.Tensor, lambda t: t.to(args[0].dtype) if is_eligible(t) else t, result
    )


def _recurrent(op: Any, *args: Any) -> Any:
    return _lower(op, *args) if views.redirecting() else op.decompose(*args)


def _rules() -> Iterator[tuple[str, Callable[..., Any]]]:
    for name in _AS_THE_INPUT.split():
        if has_rule(name, "AutocastCPU") and not has_rule(name, "AutocastCUDA"):
            yield name, _as_the_input
    for layer in _RECURRENT.split():
        yield from ((f"{layer}.{overload}", _recurrent) for overload in ("input", "data"))


def _register(module: ModuleType) -> None:
    add_where_missing(_LOWER, _lower)
    add_where_missing(_WIDEST, _widest)
    patcher.apply(Kernel(f"aten::{name}", "AutocastCPU", rule) for name, rule in _rules())


PATCHES: list[Record] = [Hook("torch", _register, only_if=on_host)]
