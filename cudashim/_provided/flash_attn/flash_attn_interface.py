"""flash_attn's attention functions."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from cudashim._ops.attention import Packing, Rule, attend, attend_with_lse, chunked

from ._arguments import (
    check_tensors,
    dropout_weights,
    packing_for,
    published_lse,
    rule_for,
    unpaged,
)
from ._cache import flash_attn_with_kvcache as flash_attn_with_kvcache
from ._passes import _flash_attn_backward as _flash_attn_backward
from ._passes import _flash_attn_forward as _flash_attn_forward
from ._passes import _flash_attn_varlen_backward as _flash_attn_varlen_backward
from ._passes import _flash_attn_varlen_forward as _flash_attn_varlen_forward
from ._releases import as_claimed, is_before

if not is_before("2.7"):
    _wrapped_flash_attn_forward = _flash_attn_forward
    _wrapped_flash_attn_backward = _flash_attn_backward
    _wrapped_flash_attn_varlen_forward = _flash_attn_varlen_forward
    _wrapped_flash_attn_varlen_backward = _flash_attn_varlen_backward


def _get_block_size_n(
    device: torch.device, head_dim: int, is_dropout: bool, is_causal: bool
) -> int:
    """How many keys of a row share one scaling in the weights that are returned: here, all."""
    return 1 << 30


def _with_details(
    call: str,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    rule: Rule,
    packing: Packing | None,
    longest: tuple[int, int],
) -> tuple[Tensor, Tensor, Tensor]:
    """The result, the log-sum-exp and the dropout's weights."""
    seed = chunked.draw_seed(q, rule)
    out, lse = attend_with_lse(call, q, k, v, rule, packing, seed)
    weights = dropout_weights(q, k, rule, packing, seed, longest)
    return out, published_lse(lse, packing, longest[0]), weights


def _batched(name: str, qkv: Any, options: tuple[Any, ...], with_lse: bool) -> Any:
    q, k, v = qkv
    check_tensors(q, k, v, dims=4)
    rule = rule_for(q, q.shape[0], *options)
    if not with_lse:
        return attend(f"flash_attn.{name}", q, k, v, rule)
    return _with_details(f"flash_attn.{name}", q, k, v, rule, None, (q.shape[1], k.shape[1]))


def _packed(
    name: str,
    qkv: Any,
    packing: Packing,
    longest: tuple[int, int],
    options: tuple[Any, ...],
    with_lse: bool,
    block_table: Tensor | None = None,
) -> Any:
    q, k, v = qkv
    check_tensors(q, k, v, dims=3, same_batch=block_table is None)
    rule = rule_for(q, len(packing.q_starts) - 1, *options)
    if block_table is not None:
        k, v, packing = unpaged(k, v, block_table, packing)
    problem = (f"flash_attn.{name}", q[None], k[None], v[None], rule, packing)
    if not with_lse:
        return attend(*problem).squeeze(0)
    out, *details = _with_details(*problem, longest)
    return out.squeeze(0), *details


@as_claimed
def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """q, k and v are (batch, length, heads, dim)."""
    options = (dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic)
    return _batched("flash_attn_func", (q, k, v), options, return_attn_probs)


@as_claimed
def flash_attn_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """kv is (batch, length, 2, heads, dim)."""
    options = (dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic)
    return _batched("flash_attn_kvpacked_func", (q, *kv.unbind(2)), options, return_attn_probs)


@as_claimed
def flash_attn_qkvpacked_func(
    qkv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """qkv is (batch, length, 3, heads, dim)."""
    options = (dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic)
    return _batched("flash_attn_qkvpacked_func", qkv.unbind(2), options, return_attn_probs)


@as_claimed
def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Any:
    """q, k and v are (tokens, heads, dim). With a block table, k and v are pages."""
    options = (dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic)
    packing = packing_for(cu_seqlens_q, cu_seqlens_k)
    return _packed(
        "flash_attn_varlen_func",
        (q, k, v),
        packing,
        (max_seqlen_q, max_seqlen_k),
        options,
        return_attn_probs,
        block_table,
    )


@as_claimed
def flash_attn_varlen_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """kv is (tokens, 2, heads, dim)."""
    options = (dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic)
    packing = packing_for(cu_seqlens_q, cu_seqlens_k)
    return _packed(
        "flash_attn_varlen_kvpacked_func",
        (q, *kv.unbind(1)),
        packing,
        (max_seqlen_q, max_seqlen_k),
        options,
        return_attn_probs,
    )


@as_claimed
def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor,
    cu_seqlens: Tensor,
    max_seqlen: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """qkv is (tokens, 3, heads, dim)."""
    options = (dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic)
    packing = packing_for(cu_seqlens, cu_seqlens)
    return _packed(
        "flash_attn_varlen_qkvpacked_func",
        qkv.unbind(1),
        packing,
        (max_seqlen, max_seqlen),
        options,
        return_attn_probs,
    )
