"""cudashim's stand-in for FlashAttention 3.

`num_splits`, `pack_gqa`, `sm_margin` and `scheduler_metadata` only tune the CUDA kernel.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from cudashim._ops.attention.cache import Cache, Rotary
from cudashim._ops.common import require

from . import _cache
from ._problem import Problem, Spans, rule_for
from ._results import Result, returned


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    softmax_scale: float | None = None,
    causal: bool = False,
    qv: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    window_size: Sequence[int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    num_splits: int = 1,
    pack_gqa: bool | None = None,
    deterministic: bool = False,
    sm_margin: int = 0,
    return_attn_probs: bool | None = None,
) -> Result:
    """q, k and v are (batch, length, heads, dim). With `qv`, scores gain its product with v."""
    rule = rule_for(q, qv, softmax_scale, causal, window_size, softcap, deterministic)
    descales = (q_descale, k_descale, v_descale)
    problem = Problem("flash_attn_func", q, k, v, qv, rule, attention_chunk, descales)
    return returned(problem, return_attn_probs)


def flash_attn_qkvpacked_func(
    qkv: Tensor,
    softmax_scale: float | None = None,
    causal: bool = False,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    window_size: Sequence[int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    deterministic: bool = False,
    num_heads_q: int | None = None,
    sm_margin: int = 0,
    return_attn_probs: bool | None = None,
) -> Result:
    """qkv is (batch, length, 3, heads, dim), or has the three kinds of head along one axis."""
    if qkv.ndim == 5:
        q, k, v = qkv.unbind(2)
    else:
        assert qkv.ndim == 4 and num_heads_q is not None, "a 4-D qkv needs num_heads_q"
        key_heads = (qkv.shape[2] - num_heads_q) // 2
        q, k, v = qkv.split([num_heads_q, key_heads, key_heads], 2)
    rule = rule_for(q, None, softmax_scale, causal, window_size, softcap, deterministic)
    descales = (q_descale, k_descale, v_descale)
    problem = Problem("flash_attn_qkvpacked_func", q, k, v, None, rule, attention_chunk, descales)
    return returned(problem, return_attn_probs)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    seqused_q: Tensor | None = None,
    seqused_k: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    qv: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    window_size: Sequence[int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    num_splits: int = 1,
    pack_gqa: bool | None = None,
    deterministic: bool = False,
    sm_margin: int = 0,
    return_attn_probs: bool | None = None,
) -> Result:
    """q, k and v are (tokens, heads, dim). `seqused_*` say how much of each sequence counts."""
    for name, starts in (("cu_seqlens_q", cu_seqlens_q), ("cu_seqlens_k", cu_seqlens_k)):
        require(starts.dtype == torch.int32, f"{name} must have dtype torch.int32")
    require(cu_seqlens_q.shape == cu_seqlens_k.shape, "cu_seqlens_k must have shape (batch + 1)")
    rule = rule_for(q, qv, softmax_scale, causal, window_size, softcap, deterministic)
    spans = Spans(cu_seqlens_q, cu_seqlens_k, seqused_q, seqused_k)
    descales = (q_descale, k_descale, v_descale)
    problem = Problem("flash_attn_varlen_func", q, k, v, qv, rule, attention_chunk, descales, spans)
    return returned(problem, return_attn_probs)


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    qv: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    page_table: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k_new: Tensor | None = None,
    max_seqlen_q: int | None = None,
    rotary_seqlens: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Sequence[int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    scheduler_metadata: Tensor | None = None,
    num_splits: int = 0,
    pack_gqa: bool | None = None,
    sm_margin: int = 0,
    return_softmax_lse: bool = False,
) -> Tensor | tuple[Tensor, ...]:
    """k and v are written at `cache_seqlens`. With `cu_seqlens_*`, they or q are packed."""
    require((k is None) == (v is None), "If k_new is supplied, v_new must also be passed in")
    require(k is None or cache_seqlens is not None, "If k_new is supplied, so must seqlens_k be")
    rotary = None
    if rotary_cos is not None:
        require(k is not None, "If rotary cos/sin are provided, so must new keys and values be")
        assert rotary_sin is not None, "If rotary cos is provided, rotary sin must also be"
        rotary = Rotary(rotary_cos, rotary_sin, rotary_interleaved, rotary_seqlens)
    rule = rule_for(q, qv, softmax_scale, causal, window_size, softcap, False)
    descales = (q_descale, k_descale, v_descale)
    tensors = (q, k_cache, v_cache, qv)
    problem = Problem("flash_attn_with_kvcache", *tensors, rule, attention_chunk, descales)
    batch = len(q) if cu_seqlens_q is None else len(cu_seqlens_q) - 1
    places = (cache_seqlens, cache_batch_idx, page_table, cache_leftpad)
    cache = Cache(k_cache, v_cache, batch, *places)
    new = None if k is None or v is None else (k, v)
    step = torch.compiler.disable(_cache.step) if torch.compiler.is_compiling() else _cache.step
    results = step(problem, new, cache, rotary, cu_seqlens_q, cu_seqlens_k_new, return_softmax_lse)
    # After the log-sum-exp come the kernel's partial results, of which there are none here.
    return (*results, q.new_empty(0), q.new_empty(0)) if return_softmax_lse else results[0]


def flash_attn_combine(
    out_partial: Tensor,
    lse_partial: Tensor,
    out: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]:
    """Join results over parts of the keys. Both are (parts, batch, length, heads, ...)."""
    shares = lse_partial.softmax(0).nan_to_num(0)[..., None]  # NaN where no part has a key
    joined = torch.where(shares > 0, out_partial * shares, 0).sum(0)
    joined = joined.to(out_dtype or out_partial.dtype) if out is None else out.copy_(joined)
    return joined, lse_partial.logsumexp(0)


def get_scheduler_metadata(
    batch_size: int,
    max_seqlen_q: int,
    max_seqlen_k: int,
    num_heads_q: int,
    num_heads_kv: int,
    headdim: int,
    cache_seqlens: Tensor,
    *tuning: object,
    **more_tuning: object,
) -> Tensor:
    """The kernel's plan for dividing its work. Programs only hand it back, and it is not read."""
    return cache_seqlens.new_zeros(batch_size + 1)
