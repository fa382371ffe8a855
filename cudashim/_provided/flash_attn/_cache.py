"""flash_attn's attention over a key-value cache: its parameters and their checks."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from cudashim._ops.attention import cache as caching
from cudashim._ops.attention.cache import Cache, Rotary
from cudashim._ops.common import require

from . import _arguments as arguments
from ._releases import as_claimed

_CALL = "flash_attn.flash_attn_with_kvcache"


@as_claimed
def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    """k and v are written at `cache_seqlens`. `num_splits` only tunes the CUDA kernel."""
    arguments.check_tensors(q, k_cache, v_cache, dims=4, same_batch=False)
    require(num_splits <= 128, "num_splits > 128 not supported")
    require(
        k is None or cache_seqlens is not None,
        "If key is supplied, seqlens_k must also be passed in",
    )
    options = (softmax_scale, causal, window_size, softcap, alibi_slopes)
    rule = arguments.rule_for(q, len(q), 0.0, *options)
    cache = _describe(
        q, k_cache, v_cache, cache_seqlens, cache_batch_idx, cache_leftpad, block_table
    )
    rotary = None
    if rotary_cos is not None:
        _check_rotary(q, k, rotary_cos, rotary_sin, cache.capacity)
        assert rotary_sin is not None
        rotary = Rotary(rotary_cos, rotary_sin, rotary_interleaved)
    new = None
    if k is not None:
        if v is None:
            raise RuntimeError("If key is supplied, value must also be passed in")
        arguments.check_tensors(q, k, v, dims=4)
        new = k, v
    step = torch.compiler.disable(caching.step) if torch.compiler.is_compiling() else caching.step
    with torch.no_grad():
        out, *lse = step(_CALL, q, new, cache, rule, rotary, return_softmax_lse)
    return (out, arguments.published_lse(lse[0], None)) if return_softmax_lse else out


def _describe(
    q: Tensor, k: Tensor, v: Tensor, ends: Any, rows: Any, starts: Any, pages: Any
) -> Cache:
    batch = len(q)
    if pages is not None:
        require(rows is None, "Paged KVcache does not support cache_batch_idx")
        require(starts is None, arguments.NO_PAGES_WITH_LEFTPAD)
        arguments.check_pages(pages, k, batch)
    elif rows is None:
        require(len(k) >= batch, "kcache must have a row for each sequence of the batch")
    for name, given in (("seqlens_k", ends), ("cache_batch_idx", rows), ("leftpad_k", starts)):
        if isinstance(given, Tensor):
            arguments.check_integers(name, given, batch)
    return Cache(k, v, batch, ends, rows, pages, starts)


def _check_rotary(q: Tensor, k: Any, cos: Tensor, sin: Any, capacity: int) -> None:
    require(
        k is not None,
        "If rotary cos/sin are provided, new key / value to be appended to KV cache must also be "
        "provided",
    )
    require(sin is not None, "If rotary cos is provided, rotary sin must also be provided")
    require(2 * cos.shape[1] <= q.shape[-1], "rotary_dim must be <= headdim")
    require(cos.shape[1] % 8 == 0, "Only rotary dimensions divisible by 16 are currently supported")
    require(len(cos) >= capacity, "cos/sin seqlen must be at least the seqlen of KV cache")
    require(cos.dtype == sin.dtype == q.dtype, "rotary_cos must have the same dtype as query")
