"""The operators below aten's fused attention, which `varlen_attn` and some libraries call.

Tensors are (batch, length, heads, dim), or sequences packed end to end. Each sequence is a problem
of its own for `strips`.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._ops.attention import strips
from ..._ops.attention.strips import Problem

_NO_MASK, _TOP_LEFT, _BOTTOM_RIGHT = range(3)  # the memory-efficient kernel's causal masks


class _Sequence(NamedTuple):
    number: int
    batch: slice  # its place in a log-sum-exp that has a row for each sequence
    queries: slice
    keys: slice


class _Batch(NamedTuple):
    """Packed sequences are a batch of one."""

    query: Tensor
    key: Tensor
    value: Tensor
    query_offsets: Tensor | None
    key_offsets: Tensor | None
    # From the lengths of a sequence's queries and keys: Problem's diagonal and window.
    band: Callable[[int, int], tuple[int | None, int | None]]
    dropout: float
    scale: float | None
    bias: Tensor | None = None
    keys_used: Tensor | None = None

    def problems(self) -> Iterator[tuple[_Sequence, Problem]]:
        for sequence in self._sequences():
            query = self.query[:, sequence.queries].transpose(1, 2)
            key, value = (t[:, sequence.keys].transpose(1, 2) for t in (self.key, self.value))
            diagonal, window = self.band(query.shape[2], key.shape[2])
            how = self.bias, self.dropout, diagonal, self.scale, window
            yield sequence, Problem(query, key, value, *how)

    def _sequences(self) -> Iterator[_Sequence]:
        if self.query_offsets is None or self.key_offsets is None:
            if self.keys_used is not None:
                raise RuntimeError("the number of keys in use needs the sequences' offsets")
            yield _Sequence(0, slice(None), slice(None), slice(None))
            return
        if self.bias is not None:
            raise RuntimeError("cu seqlen + bias not supported")
        starts = self.key_offsets.tolist()
        used = (self.key_offsets.diff() if self.keys_used is None else self.keys_used).tolist()
        for index, queries in enumerate(itertools.pairwise(self.query_offsets.tolist())):
            keys = slice(starts[index], starts[index] + used[index])
            yield _Sequence(index, slice(index, index + 1), slice(*queries), keys)

    def forward(
        self, lse_of: Callable[[_Sequence], Tensor], is_efficient: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The result and the dropout's seed. It writes each log-sum-exp to `lse_of(sequence)`."""
        out = self.query.new_zeros(*self.query.shape[:3], self.value.shape[3])
        seed = strips.new_seed(self.query, self.dropout)
        for sequence, problem in self.problems():
            part, lse, _ = strips.forward(problem, seed + sequence.number)
            out[:, sequence.queries] = part.transpose(1, 2)
            lse = strips.efficient_lse(lse) if is_efficient else lse
            lse_of(sequence)[..., : lse.shape[2]] = lse
        return out, seed

    def backward(
        self,
        grad: Tensor,
        out: Tensor,
        lse_of: Callable[[_Sequence], Tensor],
        seed: Tensor,
        for_bias: bool = False,
    ) -> tuple[Any, ...]:
        totals, d_bias = [torch.zeros_like(t) for t in (self.query, self.key, self.value)], None
        for sequence, problem in self.problems():
            results = (t[:, sequence.queries].transpose(1, 2) for t in (grad, out))
            own_seed = seed + sequence.number if self.dropout else seed
            how = *results, lse_of(sequence), own_seed, for_bias
            *parts, d_bias = strips.backward(problem, *how)  # type: ignore[arg-type]
            places = sequence.queries, sequence.keys, sequence.keys
            for total, place, part in zip(totals, places, parts, strict=True):
                total[:, place] = part.transpose(1, 2)
        return *totals, d_bias


def _empty_lse(query: Tensor, *shape: int) -> Tensor:
    return query.new_full(shape, math.inf, dtype=torch.promote_types(query.dtype, torch.float32))


def _flash_batch(
    inputs: tuple[Tensor, ...],
    offsets: tuple[Tensor | None, ...],
    dropout: float,
    is_causal: bool,
    *,
    scale: float | None = None,
    window_size_left: int | None = None,
    window_size_right: int | None = None,
    seqused_k: Tensor | None = None,
    alibi_slopes: Tensor | None = None,
    block_table: Tensor | None = None,
    num_splits: int | None = None,
) -> _Batch:
    if alibi_slopes is not None:
        raise NotImplementedError("cudashim: this operator has no ALiBi here. Use flash_attn's.")
    left, right = window_size_left, 0 if is_causal else window_size_right

    def band(queries: int, keys: int) -> tuple[int | None, int | None]:
        diagonal = None if right is None or right < 0 else keys - queries + right
        return diagonal, None if left is None or left < 0 else keys - queries - left

    (query, key, value), (query_offsets, key_offsets) = inputs, offsets
    if block_table is not None:  # each sequence's pages, laid end to end
        room = block_table.shape[1] * key.shape[1]
        key_offsets = torch.arange(len(block_table) + 1) * room
        pages = block_table.flatten().clamp(0, len(key) - 1)  # unused entries hold anything
        key, value = key[pages].flatten(0, 1), value[pages].flatten(0, 1)
        if seqused_k is None:
            raise RuntimeError("block_table needs seqused_k")
    if query_offsets is not None:
        query, key, value = query[None], key[None], value[None]
    how = band, dropout, scale, None, seqused_k
    return _Batch(query, key, value, query_offsets, key_offsets, *how)


def _flash_forward(*args: Any, **options: Any) -> tuple[Tensor, ...]:
    *_, dropout, is_causal, return_debug_mask = args
    strips.refuse_debug_mask(return_debug_mask)
    batch = _flash_batch(args[:3], args[3:5], dropout, is_causal, **options)
    size, length, heads, _ = batch.query.shape
    lse = _empty_lse(batch.query, size, heads, length)
    out, seed = batch.forward(lambda sequence: lse[..., sequence.queries])
    if batch.query_offsets is not None:
        out, lse = out[0], lse[0]
    return out, lse, seed.repeat(2), torch.zeros_like(seed), out.new_empty(0)


def _flash_forward_into(out: Tensor, *args: Any, **options: Any) -> Tensor:
    result, lse, *_ = _flash_forward(*args, **options)
    out.copy_(result)
    return lse


def _flash_backward(grad: Tensor, *args: Any, **options: Any) -> tuple[Tensor, ...]:
    out, lse = args[3:5]
    *_, dropout, is_causal, seed, _offset = args
    batch = _flash_batch(args[:3], args[5:7], dropout, is_causal, **options)
    is_packed = batch.query_offsets is not None
    if is_packed:
        grad, out, lse = grad[None], out[None], lse[None]
    grads = batch.backward(grad, out, lambda sequence: lse[..., sequence.queries], seed)[:3]
    return tuple(each[0] if is_packed else each for each in grads)


def _efficient_band(mask: int, window_size: int | None) -> Any:
    if mask not in (_NO_MASK, _TOP_LEFT, _BOTTOM_RIGHT) or (window_size and mask == _NO_MASK):
        raise RuntimeError("invalid value for `custom_mask_type`")

    def band(queries: int, keys: int) -> tuple[int | None, int | None]:
        if mask == _NO_MASK:
            return None, None
        diagonal = 0 if mask == _TOP_LEFT else keys - queries
        return diagonal, diagonal - window_size + 1 if window_size else None

    return band


def _efficient_forward(
    *args: Any,
    scale: float | None = None,
    seqlen_k: Tensor | None = None,
    window_size: int | None = None,
) -> tuple[Any, ...]:
    query, key, value, bias, query_offsets, key_offsets = args[:6]
    longest, most_keys, dropout, mask = args[6:10]
    how = _efficient_band(mask, window_size), dropout, scale, bias, seqlen_k
    batch = _Batch(query, key, value, query_offsets, key_offsets, *how)
    count = len(query) if query_offsets is None else len(query_offsets) - 1
    if query_offsets is None:
        longest, most_keys = query.shape[1], key.shape[1]
    lse = _empty_lse(query, count, query.shape[2], longest + -longest % strips.LSE_ALIGNMENT)
    out, seed = batch.forward(lambda sequence: lse[sequence.batch], is_efficient=True)
    if not any(args[10:]):  # the dispatcher leaves out a last argument that has its default
        lse = lse[..., :0].clone()
    return out, lse, seed, torch.zeros_like(seed), longest, most_keys or key.shape[1]


def _efficient_backward(
    grad: Tensor, *args: Any, scale: float | None = None, window_size: int | None = None, **_: Any
) -> tuple[Any, ...]:
    query, key, value, bias, out, query_offsets, key_offsets = args[:7]
    lse, dropout, seed, _offset, mask, for_bias = args[9:]
    how = _efficient_band(mask, window_size), dropout, scale, bias
    batch = _Batch(query, key, value, query_offsets, key_offsets, *how)
    for_bias = for_bias and bias is not None
    return batch.backward(grad, out, lambda sequence: lse[sequence.batch], seed, for_bias)


KERNELS: dict[str, Callable[..., Any]] = {
    "_flash_attention_forward": _flash_forward,
    "_flash_attention_forward_no_dropout_inplace": _flash_forward_into,
    "_flash_attention_backward": _flash_backward,
    "_efficient_attention_forward": _efficient_forward,
    "_efficient_attention_backward": _efficient_backward,
}
