"""Lists of tensors as a multi-tensor kernel sees them: in float32, rounded once as it stores."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from .._core import private
from .common import wide

Lists = Sequence[Sequence[Tensor]]  # which run in parallel: gradients, parameters, and so on
Number = float | Tensor  # a tensor where a graph must replay it

_AT_ONCE = 1 << 24  # elements of each list, which bounds the temporary copies


def _batches(lists: Lists) -> Iterator[list[list[Tensor]]]:
    """Runs of neighbours that share a device and a precision, which one foreach call can take."""
    start, size, place = 0, 0, None
    for index, tensor in enumerate(lists[0]):
        own = tensor.get_device(), tensor.dtype is torch.float64
        if index > start and (own != place or size >= _AT_ONCE):
            yield [list(each[start:index]) for each in lists]
            start, size = index, 0
        place, size = own, size + tensor.numel()
    if len(lists[0]) > start:
        yield [list(each[start:]) for each in lists]


def in_float32(
    lists: Lists, read_only: int = 1, unless: Tensor | None = None
) -> Iterator[list[list[Tensor]]]:
    """Contiguous tensors to compute on, a batch at a time. Use it with gradients off.

    Changes to all lists but the first `read_only` are stored, unless the flag `unless` is set.
    """
    if len(set(map(len, lists))) > 1:
        raise RuntimeError("Size mismatch among tensor lists")
    sizes = [tensor.numel() for tensor in lists[0]]
    if any([tensor.numel() for tensor in each] != sizes for each in lists[1:]):
        raise RuntimeError("Size mismatch")  # a fused kernel would run past the shorter one
    for stored in _batches(lists):
        dtype, must_copy = wide(stored[0][0].dtype), unless is not None
        working = [
            [
                tensor
                if tensor.dtype is dtype and tensor.is_contiguous() and not must_copy
                else tensor.to(dtype, memory_format=torch.contiguous_format, copy=True)
                for tensor in each
            ]
            for each in stored
        ]
        yield working
        for targets, results in zip(stored[read_only:], working[read_only:], strict=True):
            pairs = [(a, b) for a, b in zip(targets, results, strict=True) if a is not b]
            if unless is not None:
                pairs = [(a, torch.where(unless.reshape(()) != 0, a, b)) for a, b in pairs]
            if pairs:
                private.foreach_copy_(*map(list, zip(*pairs, strict=True)))
