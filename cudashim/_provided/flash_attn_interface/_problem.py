"""FlashAttention 3's options in the attention core's terms."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from cudashim._ops.attention import Packing, Rule, attend, attend_with_lse
from cudashim._ops.attention.problem import read
from cudashim._ops.common import is_off_device, require

_FLOAT8 = torch.float8_e4m3fn


def rule_for(
    q: Tensor,
    qv: Tensor | None,
    scale: float | None,
    causal: bool,
    window: Sequence[int],
    softcap: float,
    deterministic: bool,
) -> Rule:
    dim = q.shape[-1] + (0 if qv is None else qv.shape[-1])
    left, right = (int(n) if n >= 0 else None for n in (window[0], 0 if causal else window[1]))
    scale = dim**-0.5 if scale is None else float(scale)
    return Rule(scale, left, right, softcap=max(softcap, 0.0), deterministic=bool(deterministic))


class Spans(NamedTuple):
    q_starts: Tensor
    k_starts: Tensor
    q_used: Tensor | None
    k_used: Tensor | None


def _used(starts: Tensor, used: Tensor | None) -> Iterator[tuple[int, int]]:
    """Each sequence's start, and how many of its tokens count."""
    lengths = starts.diff() if used is None else used
    return zip(read(starts, "sequence lengths"), read(lengths, "sequence lengths"), strict=False)


def _pieces(queries: int, keys: int, chunk: int) -> Iterator[tuple[int, int, int, int]]:
    """Where a query sees only the keys of its own chunk, each chunk is a sequence of its own.

    The first query and the number of queries, then the same of the keys.
    """
    if not chunk:
        yield 0, queries, 0, keys
    for start in range(0, keys, chunk) if chunk else ():
        end = min(keys, start + chunk)
        first, last = (max(0, edge - keys + queries) for edge in (start, end))
        if first < last:
            yield first, last - first, start, end - start


class Problem(NamedTuple):
    name: str
    q: Tensor
    k: Tensor
    v: Tensor
    qv: Tensor | None
    rule: Rule
    chunk: int
    descales: tuple[Tensor | None, ...]  # of float8 inputs: (sequences, key heads)
    spans: Spans | None = None

    @property
    def call(self) -> str:
        return f"flash_attn_interface.{self.name}"

    def check(self) -> None:
        q, k, v = self.q, self.k, self.v
        require(not any(map(is_off_device, (q, k, v))), "q, k and v must be on CUDA")
        require(
            q.dtype in (torch.float16, torch.bfloat16, _FLOAT8),
            "FlashAttention only supports fp16, bf16, and fp8_e4m3 data type",
        )
        require(k.dtype == v.dtype == q.dtype, "query, key and value must have the same dtype")
        require(k.shape[-1] == q.shape[-1], "k must have the head size of q")
        require(v.shape[:-1] == k.shape[:-1], "v must have the shape of k, but for its head size")
        require(
            k.shape[-2] > 0 and q.shape[-2] % k.shape[-2] == 0,
            "Number of heads in key/value must divide number of heads in query",
        )

    def _widened(self, tensor: Tensor, which: int) -> Tensor:
        """Float8 becomes float32, in which the product with its scale is exact enough."""
        descale = self.descales[which]
        if tensor.dtype is not _FLOAT8 or descale is None:
            return tensor.float() if tensor.dtype is _FLOAT8 else tensor
        descale = descale.repeat_interleave(tensor.shape[-2] // descale.shape[1], 1)
        if self.spans is None:
            return tensor.float() * descale[:, None, :, None]
        starts = self.spans.k_starts if which else self.spans.q_starts
        tokens = torch.arange(len(tensor), device=tensor.device, dtype=starts.dtype)
        owners = torch.searchsorted(starts[1:-1].contiguous(), tokens, right=True)
        return tensor.float() * descale[owners][..., None]

    def _packing(self) -> Packing | None:
        spans = self.spans
        if not self.chunk and (spans is None or spans.q_used is None):
            return spans and Packing(spans.q_starts, spans.k_starts, spans.k_used)
        if spans is None:
            sizes = (self.q.shape[1], self.k.shape[1])
            sides = [[(row * size, size) for row in range(len(self.q))] for size in sizes]
        else:
            sides = [list(_used(spans[side], spans[side + 2])) for side in (0, 1)]  # type: ignore[arg-type]
        q_starts, k_starts, k_lengths = [0], [], []
        for (q_start, queries), (k_start, keys) in zip(*sides, strict=True):
            for first, count, start, length in _pieces(queries, keys, self.chunk):
                # Queries that are left out before this piece make a sequence with no keys.
                q_starts += [q_start + first, q_start + first + count]
                k_starts += [k_start + start] * 2
                k_lengths += [0, length]
        filled = [end > start for start, end in itertools.pairwise(q_starts)]
        lists = (itertools.compress(each, filled) for each in (q_starts[1:], k_starts, k_lengths))
        ends, starts, lengths = map(list, lists)
        return Packing([0, *ends], starts, lengths)

    def solve(self, with_lse: bool) -> tuple[Tensor, ...]:
        """The result, and perhaps the log-sum-exp: (batch, heads, length), or (heads, tokens)."""
        self.check()
        dims = 4 if self.spans is None else 3
        require(self.q.ndim == self.k.ndim == dims, f"q, k and v must have {dims} dimensions")
        require(dims == 3 or len(self.k) == len(self.q), "k must have the batch size of q")
        q, k, v = (self._widened(t, which) for which, t in enumerate((self.q, self.k, self.v)))
        if self.qv is not None:
            q, k = torch.cat((q, self.qv), -1), torch.cat((k, v), -1)
        if (packing := self._packing()) is not None:
            q, k, v = (t.flatten(0, -3)[None] for t in (q, k, v))
        problem = (self.call, q, k, v, self.rule, packing)
        out, *lse = attend_with_lse(*problem) if with_lse else (attend(*problem),)
        if packing is not None:
            out = out.view(*self.q.shape[:-1], v.shape[-1])
            lse = [t[0].unflatten(1, self.q.shape[:-2]).movedim(0, -2).contiguous() for t in lse]
        return out.bfloat16() if self.q.dtype is _FLOAT8 else out, *lse
