"""Attention over a key-value cache, which is updated in place. There is no backward pass."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from cudashim._ops.attention import Rule, attend, attend_with_lse
from cudashim._ops.common import is_capturing

from . import _arguments as arguments
from ._arguments import require
from ._releases import as_claimed
from .ops.triton.rotary import rotated

_CALL = "flash_attn.flash_attn_with_kvcache"
_MANY_ROWS = 16  # from here one masked call is quicker on a device than a call for each row


class _Cache:
    """Where each sequence's keys and values are: from `starts` to `ends` of its row or pages."""

    def __init__(self, k: Tensor, v: Tensor, rows: Any, pages: Any, starts: Any, ends: Tensor):
        self.both, self.rows, self.pages, self.starts, self.ends = (k, v), rows, pages, starts, ends
        self.page_size = k.shape[1]
        self.capacity = k.shape[1] * (1 if pages is None else pages.shape[1])

    def store(self, k: Tensor, v: Tensor, positions: Tensor) -> None:
        if self.pages is not None:
            rows = self.pages.gather(1, positions // self.page_size)
        elif self.rows is not None:
            rows = self.rows[:, None]
        else:
            rows = torch.arange(len(k), device=k.device)[:, None]
        for cache, new in zip(self.both, (k, v), strict=True):
            cache[rows.long(), positions % self.page_size] = new

    def read(self, sequences: slice, start: int, end: int) -> list[Tensor]:
        if self.pages is not None:
            pages = self.pages[sequences, : max(1, -(-end // self.page_size))]
            return [arguments.from_pages(cache, pages)[:, start:end] for cache in self.both]
        if self.rows is not None:
            return [
                cache[:, start:end].index_select(0, self.rows[sequences]) for cache in self.both
            ]
        return [cache[sequences, start:end] for cache in self.both]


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
        rotary = (rotary_cos, rotary_sin, rotary_interleaved)
    step = torch.compiler.disable(_step) if torch.compiler.is_compiling() else _step
    with torch.no_grad():
        out, *lse = step(q, k, v, cache, rule, rotary, return_softmax_lse)
    return (out, arguments.published_lse(lse[0], None)) if return_softmax_lse else out


def _describe(
    q: Tensor, k: Tensor, v: Tensor, ends: Any, rows: Any, starts: Any, pages: Any
) -> _Cache:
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
    cache = _Cache(k, v, rows, pages, starts, ends)
    if not isinstance(ends, Tensor):
        length = cache.capacity if ends is None else ends
        cache.ends = torch.full((batch,), length, dtype=torch.int32, device=q.device)
    return cache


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


def _step(q: Tensor, k: Any, v: Any, cache: _Cache, rule: Rule, rotary: Any, with_lse: bool) -> Any:
    added = 0 if k is None else k.shape[1]
    # A graph is replayed with other lengths, so under capture none may be read.
    ends = None if is_capturing() else [end + added for end in cache.ends.tolist()]
    if ends and not 0 <= min(ends) - added <= max(ends) <= cache.capacity:
        raise RuntimeError(
            f"the KV cache holds {cache.capacity} tokens for each sequence, and cache_seqlens with "
            f"the {added} new ones runs from {min(ends)} to {max(ends)}"
        )
    if k is not None:
        q = _append(q, k, v, cache, rule, rotary)
    starts = [0] * len(q) if cache.starts is None or not ends else cache.starts.tolist()
    if ends and len(set(zip(starts, ends, strict=True))) == 1:
        return _attend(q, cache.read(slice(len(q)), starts[0], ends[0]), rule, with_lse)
    if not ends or (q.shape[1] == 1 and len(q) >= _MANY_ROWS and not q.is_cpu):
        return _attend_masked(q, cache, max(ends or [cache.capacity]), rule, with_lse)
    results = []
    for row, (start, end) in enumerate(zip(starts, ends, strict=True)):
        one = slice(row, row + 1)
        own_rule = rule.for_sequences(one)
        results.append(_attend(q[one], cache.read(one, start, end), own_rule, with_lse))
    return [torch.cat(parts) for parts in zip(*results, strict=True)]


def _append(q: Tensor, k: Tensor, v: Any, cache: _Cache, rule: Rule, rotary: Any) -> Tensor:
    """Returns the queries, rotated if the new keys are."""
    require(v is not None, "If key is supplied, value must also be passed in")
    arguments.check_tensors(q, k, v, dims=4)
    require(k.shape[2] == cache.both[0].shape[2], "k must have as many heads as the KV cache")
    first = cache.ends[:, None].long()
    positions = first + torch.arange(k.shape[1], device=q.device)
    if rotary is not None:
        cos, sin, interleaved = rotary
        k = rotated(k, cos[positions], sin[positions], interleaved)
        # Without a causal mask or a window, every query takes the first new position.
        ordered = rule.right is not None or rule.left is not None
        at = first + torch.arange(q.shape[1] if ordered else 1, device=q.device)
        q = rotated(q, cos[at], sin[at], interleaved)
    cache.store(k, v, positions)
    cache.ends = cache.ends + k.shape[1]
    return q


def _attend(q: Tensor, kv: list[Tensor], rule: Rule, with_lse: bool) -> tuple[Tensor, ...]:
    if with_lse:
        return attend_with_lse(_CALL, q, kv[0], kv[1], rule)
    return (attend(_CALL, q, kv[0], kv[1], rule),)


def _attend_masked(q: Tensor, cache: _Cache, longest: int, rule: Rule, with_lse: bool) -> Any:
    """The whole batch in one call, with the lengths left on the device."""
    places = torch.arange(longest, device=q.device)
    filled = places < cache.ends[:, None]
    if cache.starts is not None:
        filled = filled & (places >= cache.starts[:, None])
    # An unused part of the cache may hold NaN, which a weight of zero would not hide.
    unused = ~filled[:, :, None, None]
    kv = [tensor.masked_fill(unused, 0) for tensor in cache.read(slice(len(q)), 0, longest)]
    own = cache.ends[:, None] + torch.arange(-q.shape[1], 0, device=q.device)
    ahead = (places - own[:, :, None])[:, None]
    seen = filled[:, None, None].expand(ahead.shape)
    if rule.left is not None:
        seen = seen & (ahead >= -rule.left)
    if rule.right is not None:
        seen = seen & (ahead <= rule.right)
    bias = q.new_zeros(())
    if rule.slopes is not None:
        bias = -rule.slopes[:, :, None, None] * ahead.abs()
    masked = Rule(rule.scale, softcap=rule.softcap, bias=torch.where(seen, bias, -torch.inf))
    out, *lse = _attend(q, kv, masked, with_lse)
    sees_none = ~seen.any(-1).transpose(1, 2)[..., None]  # some kernels give NaN there
    return out.masked_fill(sees_none, 0), *lse
