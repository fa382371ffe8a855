"""Memory-efficient attention. Inputs are (batch, length, [[groups,] heads,] dim)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from cudashim._ops.attention import attend, attend_with_lse, chunked

from . import attn_bias as attn_bias
from . import cutlass, flash, triton_splitk
from . import flash3 as flash3
from ._inputs import problem_for, with_heads
from .attn_bias import AttentionBias as AttentionBias
from .attn_bias import BlockDiagonalMask as BlockDiagonalMask
from .attn_bias import LowerTriangularMask as LowerTriangularMask
from .common import AttentionBwOpBase as AttentionBwOpBase
from .common import AttentionFwOpBase as AttentionFwOpBase
from .common import AttentionOp as AttentionOp
from .common import AttentionOpBase as AttentionOpBase
from .common import Inputs as Inputs

MemoryEfficientAttentionCutlassOp = (cutlass.FwOp, cutlass.BwOp)
MemoryEfficientAttentionCutlassFwdFlashBwOp = (cutlass.FwOp, flash.BwOp)
MemoryEfficientAttentionFlashAttentionOp = (flash.FwOp, flash.BwOp)
ALL_FW_OPS = [cutlass.FwOp, flash.FwOp, triton_splitk.FwOp]
ALL_BW_OPS = [cutlass.BwOp, flash.BwOp]

_CALL = "xformers.ops.memory_efficient_attention"


def _shaped(out: Tensor, query: Tensor, dtype: torch.dtype | None) -> Tensor:
    out = out.view(*query.shape[:-1], out.shape[-1])
    return out if dtype is None else out.to(dtype)


def _refuse_dropout(p: float) -> None:
    if p:
        raise NotImplementedError(
            "dropout is not supported on the non-autograd API. Call `memory_efficient_attention`."
        )


def memory_efficient_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Any = None,
    p: float = 0.0,
    scale: float | None = None,
    *,
    op: Any = None,
    output_dtype: torch.dtype | None = None,
) -> Tensor:
    problem = problem_for(query, key, value, attn_bias, p, scale, op and op[0])
    return _shaped(attend(_CALL, *problem), query, output_dtype)


def memory_efficient_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Any = None,
    p: float = 0.0,
    scale: float | None = None,
    *,
    op: Any = None,
    output_dtype: torch.dtype | None = None,
) -> Tensor:
    problem = problem_for(query, key, value, attn_bias, p, scale, op)
    with torch.no_grad():
        return _shaped(attend(_CALL, *problem), query, output_dtype)


def memory_efficient_attention_forward_requires_grad(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Any = None,
    p: float = 0.0,
    scale: float | None = None,
    *,
    op: Any = None,
    output_dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]:
    """Also the log-sum-exp, as (batch, [groups,] heads, length), for a backward pass by hand."""
    _refuse_dropout(p)
    problem = problem_for(query, key, value, attn_bias, p, scale, op)
    with torch.no_grad():
        out, lse = attend_with_lse(_CALL, *problem)
    heads = query.shape[2:-1] or (1,)
    return _shaped(out, query, output_dtype), lse.unflatten(1, heads)


def memory_efficient_attention_backward(
    grad: Tensor,
    output: Tensor,
    lse: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Any = None,
    p: float = 0.0,
    scale: float | None = None,
    *,
    op: Any = None,
) -> tuple[Tensor, Tensor, Tensor]:
    _refuse_dropout(p)
    q, k, v, rule, packing = problem_for(query, key, value, attn_bias, p, scale, op, False)
    runs = packing and packing.runs(q.shape[1], k.shape[1])
    lse = lse.flatten(1, -2)[..., : q.shape[1]]  # the CUDA kernels' own is padded
    out = with_heads(output)
    dq, dk, dv = chunked.backward(with_heads(grad), q, k, v, out, lse, rule, runs, None)
    return dq.view(query.shape), dk.view(key.shape), dv.view(value.shape)


def memory_efficient_attention_partial(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Any = None,
    p: float = 0.0,
    scale: float | None = None,
    *,
    op: Any = None,
    output_dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]:
    """Attention to some of the keys, for `merge_attentions`."""
    forward = op[0] if isinstance(op, tuple) else op
    return memory_efficient_attention_forward_requires_grad(
        query,
        key,
        value,
        attn_bias,
        p,
        scale,
        op=forward,
        output_dtype=output_dtype or torch.float32,
    )


def merge_attentions(
    attn_split: Tensor | Sequence[Tensor],
    lse_split: Tensor | Sequence[Tensor],
    write_lse: bool = True,
    output_dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor | None]:
    parts, lses = torch.stack(list(attn_split)), torch.stack(list(lse_split))
    shares = lses.softmax(0).nan_to_num(0).movedim(-1, 2)[..., None]  # NaN where no part has a key
    if shares.shape[:-1] != parts.shape[:-1]:
        raise ValueError(f"Incompatible input shapes: {parts.shape} and {lses.shape}")
    out = (parts * shares).sum(0).to(output_dtype or parts.dtype)
    return out, lses.logsumexp(0) if write_lse else None
