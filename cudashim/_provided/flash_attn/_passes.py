"""flash_attn's private forward and backward passes, which ring attention and diffusers call."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from cudashim._ops.attention import Packing, Rule, chunked
from cudashim._ops.common import note, require

from . import _arguments as arguments
from ._releases import as_claimed, is_before

_RETURNS_INPUTS = is_before("2.7")


def _forward(
    name: str,
    qkv: tuple[Tensor, ...],
    rule: Rule,
    packing: Packing | None,
    longest: tuple[int, int],
    with_weights: bool,
) -> tuple[Tensor, ...]:
    require(
        rule.dropout or not with_weights, "return_softmax is only supported when p_dropout > 0.0"
    )
    note(f"flash_attn.{name}", chunked.NAME)
    q, k, v = qkv if packing is None else (tensor[None] for tensor in qkv)
    seed = chunked.draw_seed(q, rule)
    runs = packing and packing.runs(q.shape[1], k.shape[1])
    out, lse = chunked.forward(q, k, v, rule, runs, seed)
    out = out.view(qkv[0].shape)
    weights = q.new_empty(0)
    if with_weights:
        weights = arguments.dropout_weights(q, k, rule, packing, seed, longest)
    rest = (arguments.published_lse(lse, packing, longest[0]), weights, seed)
    return (out, *qkv, out, *rest) if _RETURNS_INPUTS else (out, *rest)


def _backward(
    tensors: tuple[Tensor, ...],
    lse: Tensor,
    into: tuple[Tensor | None, ...],
    rule: Rule,
    packing: Packing | None,
    seed: Tensor | None,
) -> Any:
    grad, q, k, v, out = tensors if packing is None else (tensor[None] for tensor in tensors)
    if packing is not None:
        lse = arguments.packed_lse(lse, packing, q.shape[1])
    require(
        lse.shape == (q.shape[0], q.shape[2], q.shape[1]),
        "softmax_lse must have the shape in which the forward pass returned it",
    )
    runs = packing and packing.runs(q.shape[1], k.shape[1])
    found = chunked.backward(grad, q, k, v, out, lse, rule, runs, seed)
    with torch.no_grad():
        grads = [
            new.view(like.shape) if given is None else given.copy_(new.view(like.shape))
            for given, new, like in zip(into, found, tensors[1:4], strict=True)
        ]
        row_sums = (tensors[0].float() * tensors[4].float()).sum(-1).transpose(-1, -2)
    return (*grads, row_sums) if _RETURNS_INPUTS else row_sums


@as_claimed
def _flash_attn_forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float,
    softmax_scale: float,
    causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    alibi_slopes: Tensor | None,
    return_softmax: bool,
) -> tuple[Tensor, ...]:
    arguments.check_tensors(q, k, v, dims=4)
    options = (causal, (window_size_left, window_size_right), softcap, alibi_slopes)
    rule = arguments.rule_for(q, len(q), dropout_p, softmax_scale, *options)
    longest = q.shape[1], k.shape[1]
    return _forward("_flash_attn_forward", (q, k, v), rule, None, longest, return_softmax)


@as_claimed
def _flash_attn_backward(
    dout: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    softmax_lse: Tensor,
    dq: Tensor | None,
    dk: Tensor | None,
    dv: Tensor | None,
    dropout_p: float,
    softmax_scale: float,
    causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    alibi_slopes: Tensor | None,
    deterministic: bool,
    rng_state: Tensor | None = None,
) -> Any:
    arguments.check_tensors(q, k, v, dims=4)
    options = (causal, (window_size_left, window_size_right), softcap, alibi_slopes)
    rule = arguments.rule_for(q, len(q), dropout_p, softmax_scale, *options)
    return _backward((dout, q, k, v, out), softmax_lse, (dq, dk, dv), rule, None, rng_state)


@as_claimed
def _flash_attn_varlen_forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float,
    softmax_scale: float,
    causal: bool,
    window_size_left: int = -1,
    window_size_right: int = -1,
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    return_softmax: bool = False,
    block_table: Tensor | None = None,
    leftpad_k: Tensor | None = None,
    seqused_k: Tensor | None = None,
    zero_tensors: bool = False,
) -> tuple[Tensor, ...]:
    """Unused rows are zero, with `zero_tensors` or without."""
    arguments.check_tensors(q, k, v, dims=3, same_batch=block_table is None)
    packing = arguments.packing_for(cu_seqlens_q, cu_seqlens_k)._replace(k_lengths=seqused_k)
    options = (causal, (window_size_left, window_size_right), softcap, alibi_slopes)
    rule = arguments.rule_for(q, len(cu_seqlens_q) - 1, dropout_p, softmax_scale, *options)
    if leftpad_k is not None:
        require(block_table is None, arguments.NO_PAGES_WITH_LEFTPAD)
        ends = cu_seqlens_k.diff() if seqused_k is None else seqused_k
        packing = Packing(cu_seqlens_q, cu_seqlens_k[:-1] + leftpad_k, ends - leftpad_k)
    if block_table is not None:
        k, v, packing = arguments.unpaged(k, v, block_table, packing)
    longest = max_seqlen_q, max_seqlen_k
    return _forward("_flash_attn_varlen_forward", (q, k, v), rule, packing, longest, return_softmax)


@as_claimed
def _flash_attn_varlen_backward(
    dout: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    softmax_lse: Tensor,
    dq: Tensor | None,
    dk: Tensor | None,
    dv: Tensor | None,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float,
    softmax_scale: float,
    causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    alibi_slopes: Tensor | None,
    deterministic: bool,
    rng_state: Tensor | None = None,
    zero_tensors: bool = False,
) -> Any:
    arguments.check_tensors(q, k, v, dims=3)
    packing = arguments.packing_for(cu_seqlens_q, cu_seqlens_k)
    options = (causal, (window_size_left, window_size_right), softcap, alibi_slopes)
    rule = arguments.rule_for(q, len(cu_seqlens_q) - 1, dropout_p, softmax_scale, *options)
    return _backward((dout, q, k, v, out), softmax_lse, (dq, dk, dv), rule, packing, rng_state)
