"""xFormers' checks, and its three layouts and many masks in the attention core's terms."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from cudashim._ops.attention import Packing, Rule

from . import attn_bias as biases
from ._lengths import _GappySeqInfo
from .common import AttentionOpBase, Inputs

Problem = tuple[Tensor, Tensor, Tensor, Rule, Packing | None]


def _shapes(q: Tensor, k: Tensor, v: Tensor) -> str:
    return f"\n  query.shape: {q.shape}\n  key.shape  : {k.shape}\n  value.shape: {v.shape}"


def _check(q: Tensor, k: Tensor, v: Tensor, p: float) -> None:
    if q.ndim not in (3, 4, 5) or not q.ndim == k.ndim == v.ndim:
        raise ValueError(
            f"Query/Key/Value should all have BMGHK, BMHK or BMK shape.{_shapes(q, k, v)}"
        )
    if not q.device == k.device == v.device:
        raise ValueError("Query/Key/Value should all be on the same device")
    if not q.dtype == k.dtype == v.dtype:
        raise ValueError(
            "Query/Key/Value should all have the same dtype, or Key/Value be int32"
            f"\n  query.dtype: {q.dtype}\n  key.dtype  : {k.dtype}\n  value.dtype: {v.dtype}"
        )
    if not 0 <= p <= 1:
        raise ValueError(f"Invalid dropout probability: p={p}")
    if k.shape != (len(q), k.shape[1], *q.shape[2:]) or v.shape[:-1] != k.shape[:-1]:
        raise ValueError(
            f"Incompatible shapes for attention inputs:{_shapes(q, k, v)}\n"
            "Nothing is broadcast: use `expand` to share keys between heads."
        )


def _check_kernel(inputs: Inputs, op: Any) -> None:
    if not (reasons := (op or AttentionOpBase).not_supported_reasons(inputs)):
        return
    reason = "; ".join(reasons)
    if op is not None:
        raise ValueError(
            f"Operator `memory_efficient_attention` does not support inputs: {op.NAME}: {reason}"
        )
    raise NotImplementedError(
        f"No operator found for `memory_efficient_attention_forward` with inputs: {reason}"
    )


def _dequantized(cache: Tensor, like: Tensor) -> Tensor:
    """Each int32 row has a float16 scale and shift for each group, and then 4 bits a value."""
    rows = cache[..., :1, :] if _is_shared(cache) else cache
    groups = cache.shape[-1] - like.shape[-1] // 8
    if groups < 1 or like.shape[-1] % (8 * groups):
        raise ValueError(
            f"A quantized row of {cache.shape[-1]} does not fit {like.shape[-1]} values"
        )
    factors = rows[..., :groups].contiguous().view(torch.float16).float()
    shifts = torch.arange(0, 32, 4, device=cache.device, dtype=torch.int32)
    digits = ((rows[..., groups:, None] >> shifts) & 15).view(*rows.shape[:-1], groups, -1)
    values = (digits * factors[..., 0::2, None] + factors[..., 1::2, None]).flatten(-2)
    return values.to(like.dtype).expand(*cache.shape[:-1], -1)


def with_heads(tensor: Tensor) -> Tensor:
    return tensor.unsqueeze(2) if tensor.ndim == 3 else tensor.flatten(2, -2)


def _is_shared(tensor: Tensor) -> bool:
    """Expanded over a group's heads. With a gradient it is not: each head's is asked for."""
    return tensor.ndim > 3 and tensor.stride(-2) == 0 and not tensor.requires_grad


def problem_for(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attn_bias: Any,
    p: float,
    scale: float | None,
    op: Any,
    share_heads: bool = True,
) -> Problem:
    if k.dtype is v.dtype is torch.int32:
        k, v = _dequantized(k, q), _dequantized(v, q)
    _check(q, k, v, p)
    inputs = Inputs(q, k, v, attn_bias)
    _check_kernel(inputs, op)
    bias = inputs.tensor_bias()
    is_mask = isinstance(attn_bias, biases.AttentionBias)
    if q.ndim == 3 and is_mask and type(attn_bias) is not biases.LowerTriangularMask:
        raise ValueError(
            "Please provide inputs in BMHK format rather than BMK when using bias type "
            f"`{type(attn_bias).__name__}`"
        )
    if bias is not None:
        expected = (len(q), *q.shape[2:-1], q.shape[1], k.shape[1])
        if bias.shape != expected:
            raise ValueError(
                f"Invalid shape for attention bias: {bias.shape} (expected {expected})"
            )
        bias = bias.unsqueeze(1) if q.ndim == 3 else bias.flatten(1, -3)
    scale = q.shape[-1] ** -0.5 if scale is None else float(scale)
    left, right, top_left = attn_bias._limits() if is_mask else (None, None, False)
    rule = Rule(scale, left, right, top_left, dropout=float(p), bias=bias)
    if share_heads and _is_shared(k) and _is_shared(v):
        k, v = k[..., :1, :], v[..., :1, :]
    q, k, v = with_heads(q), with_heads(k), with_heads(v)
    if not isinstance(attn_bias, biases._Packed):
        return q, k, v, rule, None
    if len(q) != 1:
        raise ValueError(f"Expected batch_size=1 when using block-diagonal bias{_shapes(q, k, v)}")
    return q, *_packed(k, v, attn_bias, rule)


def _packed(k: Tensor, v: Tensor, mask: Any, rule: Rule) -> tuple[Tensor, Tensor, Rule, Packing]:
    """From the mask's tensors, as the kernels do: programs write to those, and not to its lists."""
    keys = mask.k_seqinfo
    starts, lengths = keys.seqstart, keys.seqlen if isinstance(keys, _GappySeqInfo) else None
    if isinstance(mask, biases._Paged):
        pages = mask.block_tables.clamp_min(0).flatten()
        k, v = (t.unflatten(1, (-1, mask.page_size))[:, pages].flatten(1, 2) for t in (k, v))
        starts, lengths = mask._in_rows(keys.seqstart, keys.seqlen)
    return k, v, rule, Packing(mask.q_seqinfo.seqstart, starts, lengths)
