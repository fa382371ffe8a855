"""`tl.reduce` and `tl.associative_scan`: on a batch of programs, and with any combining function.

The interpreter calls a function that it does not know once for each element. Here it is called on
all pairs at once, as a batch of scalars.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from cudashim._core import ledger

from .batches import OneAtATime, batched, is_batched

_Arrays = Sequence[np.ndarray]


def _on_batches(apply: Callable[..., Any]) -> Callable[..., Any]:
    def counted_from_the_end(self: Any, blocks: Sequence[tl.tensor]) -> Any:
        if not is_batched(blocks):
            return apply(self, blocks)
        self.is_batched, rank = True, len(blocks[0].shape)
        if self.axis is None:
            self.axis = tuple(range(-rank, 0)) if rank > 1 else -1
        else:
            self.axis = operator.index(self.axis) % rank - rank
        arrays = np.broadcast_arrays(*(block.handle.data for block in blocks))
        spread = zip(arrays, blocks, strict=True)
        return apply(self, tuple(tl.tensor(batched(a, b.dtype), b.type) for a, b in spread))

    return counted_from_the_end


def _to_tensor(original: Callable[..., tl.tensor]) -> Callable[..., tl.tensor]:
    def to_tensor(self: Any, data: np.ndarray, dtype: tl.dtype) -> tl.tensor:
        if not getattr(self, "is_batched", False):
            return original(self, data, dtype)
        shape = list(data.shape[1:])
        data = data.astype(interpreter._get_np_dtype(dtype)).reshape(len(data), *(shape or [1]))
        return tl.tensor(batched(data, dtype), tl.block_type(dtype, shape) if shape else dtype)

    return to_tensor


def _combined(
    function: Callable[..., Any], dtypes: list[tl.dtype], left: _Arrays, right: _Arrays
) -> _Arrays:
    pairs = zip((*left, *right), 2 * dtypes, strict=True)
    results = function(*(tl.tensor(batched(a.reshape(-1, 1), kind), kind) for a, kind in pairs))
    results = [results] if isinstance(results, tl.tensor) else results
    return [
        np.broadcast_to(result.handle.data, (like.size, 1)).reshape(like.shape)
        for result, like in zip(results, left, strict=True)
    ]


def _reduce(self: Any, arrays: _Arrays, dtypes: list[tl.dtype]) -> _Arrays:
    axes = np.atleast_1d(range(-arrays[0].ndim, 0) if self.axis is None else self.axis).tolist()
    arrays = [np.moveaxis(array, axes, range(-len(axes), 0)) for array in arrays]
    arrays = [array.reshape(*array.shape[: -len(axes)], -1) for array in arrays]
    while arrays[0].shape[-1] > 1:  # a block's sizes are powers of two
        halves = ([array[..., start::2] for array in arrays] for start in (0, 1))
        arrays = _combined(self.combine_fn, dtypes, *halves)
    return [np.expand_dims(array[..., 0], axes if self.keep_dims else ()) for array in arrays]


def _scan(self: Any, arrays: _Arrays, dtypes: list[tl.dtype]) -> _Arrays:
    arrays = [np.moveaxis(array, self.axis, 0).copy() for array in arrays]
    for power in range(len(arrays[0]).bit_length() - 1):
        earlier, later = (
            [a[part] for a in arrays] for part in (np.s_[: -(2**power)], np.s_[2**power :])
        )
        results = [each.copy() for each in _combined(self.combine_fn, dtypes, earlier, later)]
        for target, result in zip(later, results, strict=True):
            target[...] = result
    return [np.moveaxis(array, 0, self.axis) for array in arrays]


def _all_at_once(one_by_one: Callable[..., Any], quick: Callable[..., _Arrays]) -> Any:
    def generic(self: Any, blocks: Sequence[tl.tensor]) -> Any:
        dtypes = [block.dtype for block in blocks]
        try:
            results = quick(self, [block.handle.data for block in blocks], dtypes)
        except Exception:  # such as a function that branches on its operands
            if is_batched(blocks):
                raise OneAtATime from None
            return one_by_one(self, blocks)
        tensors = tuple(map(self.to_tensor, results, dtypes))
        return tensors[0] if quick is _reduce and len(tensors) == 1 else tensors

    return generic


def install() -> None:
    base = interpreter.ReduceOps.__mro__[1]
    ledger.set_attribute(base, "to_tensor", _to_tensor(base.to_tensor))
    for owner, name, quick in (
        (interpreter.ReduceOps, "generic_reduce", _reduce),
        (interpreter.ScanOps, "generic_scan", _scan),
    ):
        ledger.set_attribute(owner, "apply_impl", _on_batches(owner.apply_impl))
        ledger.set_attribute(owner, name, _all_at_once(getattr(owner, name), quick))
