"""Attention over a key-value cache, which is updated in place. There is no backward pass."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from .. import graph_recording
from ..common import is_capturing, require
from ..fused import rotated
from .problem import Rule
from .routing import attend, attend_with_lse

_MANY_ROWS = 16  # from here one masked call is quicker on a device than a call for each row


def from_pages(cache: Tensor, block_table: Tensor) -> Tensor:
    """Each sequence's pages, joined: (sequences, length, heads, dim)."""
    pages = cache.index_select(0, block_table.clamp_min(0).flatten())  # programs pad with -1
    return pages.view(block_table.shape[0], -1, *cache.shape[2:])


class Rotary(NamedTuple):
    cos: Tensor
    sin: Tensor
    interleaved: bool
    first: Tensor | None = None  # each sequence's first new position; by default, its length


class Cache:
    """Where each sequence's keys and values are: from `starts` to `ends` of its row or pages."""

    def __init__(
        self,
        k: Tensor,
        v: Tensor,
        batch: int,
        ends: Tensor | int | None,
        rows: Tensor | None = None,
        pages: Tensor | None = None,
        starts: Tensor | None = None,
    ) -> None:
        self.both, self.rows, self.pages, self.starts = (k, v), rows, pages, starts
        self.page_size = k.shape[1]
        self.capacity = k.shape[1] * (1 if pages is None else pages.shape[1])
        if not isinstance(ends, Tensor):
            length = self.capacity if ends is None else ends
            ends = torch.full((batch,), length, dtype=torch.int32, device=k.device)
        self.ends = ends

    def only(self, sequence: int) -> Cache:
        one = slice(sequence, sequence + 1)
        rows, pages, starts = (
            None if each is None else each[one] for each in (self.rows, self.pages, self.starts)
        )
        k, v = self.both if rows is not None or pages is not None else (t[one] for t in self.both)
        return Cache(k, v, 1, self.ends[one], rows, pages, starts)

    def check_room(self, added: int) -> list[int]:
        """Each sequence's end, once so many tokens have been added."""
        ends = [end + added for end in self.ends.tolist()]
        if not 0 <= min(ends) - added <= max(ends) <= self.capacity:
            raise RuntimeError(
                f"the KV cache holds {self.capacity} tokens for each sequence, and cache_seqlens "
                f"with the {added} new ones runs from {min(ends)} to {max(ends)}"
            )
        return ends

    def append(
        self, call: str, q: Tensor, k: Tensor, v: Tensor, rotary: Rotary | None, ordered: bool
    ) -> Tensor:
        """Returns the queries, rotated if the new keys are.

        Unless a causal mask or a window makes them `ordered`, all take the first new position.
        """
        require(k.shape[2] == self.both[0].shape[2], "k must have as many heads as the KV cache")
        places = torch.arange(max(q.shape[1], k.shape[1]), device=q.device)
        if rotary is not None:
            cos, sin, interleaved, first = rotary
            first = (self.ends if first is None else first)[:, None].long()
            at = first + places[: k.shape[1]]
            k = rotated(call, k, cos[at], sin[at], interleaved)
            # A query beyond the new keys may lie beyond the tables, where nothing reads it.
            at = (first + places[: q.shape[1] if ordered else 1]).clamp_max(len(cos) - 1)
            q = rotated(call, q, cos[at], sin[at], interleaved)
        self._store(k, v, self.ends[:, None].long() + places[: k.shape[1]])
        self.ends = self.ends + k.shape[1]
        return q

    def _store(self, k: Tensor, v: Tensor, positions: Tensor) -> None:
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
            return [from_pages(cache, pages)[:, start:end] for cache in self.both]
        if self.rows is not None:
            return [
                cache[:, start:end].index_select(0, self.rows[sequences]) for cache in self.both
            ]
        return [cache[sequences, start:end] for cache in self.both]


def step(
    call: str,
    q: Tensor,
    new: tuple[Tensor, Tensor] | None,
    cache: Cache,
    rule: Rule,
    rotary: Rotary | None,
    with_lse: bool,
) -> tuple[Tensor, ...]:
    """Append the new keys and values, then attend. The result, and perhaps the log-sum-exp."""
    # A graph is replayed with other lengths, so under capture none may be read.
    ends = None if is_capturing() else cache.check_room(0 if new is None else new[0].shape[1])
    if new is not None:
        q = cache.append(call, q, *new, rotary, rule.right is not None or rule.left is not None)
    if ends is None and not with_lse:
        # An emulated graph can read the lengths at each replay, and so skip the unused pages.
        def attend_into(out: Tensor, q: Tensor) -> None:
            out.copy_(step(call, q, None, cache, rule, None, False)[0])

        out = q.new_empty(*q.shape[:-1], cache.both[1].shape[-1])
        if graph_recording.record_call(attend_into, (out, q)):
            return (out,)
    starts = [0] * len(q) if cache.starts is None or not ends else cache.starts.tolist()
    if ends and len(set(zip(starts, ends, strict=True))) == 1:
        return _attend(call, q, cache.read(slice(len(q)), starts[0], ends[0]), rule, with_lse)
    if not ends or (q.shape[1] == 1 and len(q) >= _MANY_ROWS and not q.is_cpu):
        return _attend_masked(call, q, cache, max(ends or [cache.capacity]), rule, with_lse)
    results = []
    for row, (start, end) in enumerate(zip(starts, ends, strict=True)):
        one = slice(row, row + 1)
        own_rule = rule.for_sequences(one)
        results.append(_attend(call, q[one], cache.read(one, start, end), own_rule, with_lse))
    return tuple(torch.cat(parts) for parts in zip(*results, strict=True))


def _attend(
    call: str, q: Tensor, kv: list[Tensor], rule: Rule, with_lse: bool
) -> tuple[Tensor, ...]:
    if with_lse:
        return attend_with_lse(call, q, kv[0], kv[1], rule)
    return (attend(call, q, kv[0], kv[1], rule),)


def _attend_masked(
    call: str, q: Tensor, cache: Cache, longest: int, rule: Rule, with_lse: bool
) -> tuple[Tensor, ...]:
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
    out, *lse = _attend(call, q, kv, masked, with_lse)
    sees_none = ~seen.any(-1).transpose(1, 2)[..., None]  # some kernels give NaN there
    return out.masked_fill(sees_none, 0), *lse
