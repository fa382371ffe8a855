"""The large intermediate results of an emulated graph, which need memory only during a replay.

Real graphs share one pool, so a serving engine captures dozens of them in little memory. A graph
that kept every result would need their sum. So a step holds a `Part` in place of such a tensor. If
the program still has the memory when the capture ends, the tensor is put back.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch.multiprocessing.reductions import StorageWeakRef

_SMALLEST = 64 << 10  # bytes. Below that, keeping a result is cheap, and replays faster.


@dataclass(eq=False)
class Block:
    """A storage that the capture made."""

    reference: StorageWeakRef
    size: int

    def storage(self) -> torch.UntypedStorage | None:
        return torch.UntypedStorage._new_with_weak_ptr(self.reference.cdata)  # type: ignore[no-any-return]


@dataclass
class Part:
    """Where a tensor lies in a block."""

    block: Block
    dtype: torch.dtype
    layout: tuple[int, tuple[int, ...], tuple[int, ...]]  # offset, sizes and strides

    def over(self, storage: torch.UntypedStorage) -> torch.Tensor:
        return torch.empty(0, dtype=self.dtype, device=storage.device).set_(storage, *self.layout)

    def if_kept(self) -> torch.Tensor | Part:
        storage = self.block.storage()
        return self if storage is None else self.over(storage)

    def receive(self, result: torch.Tensor) -> torch.UntypedStorage:
        """The block's memory for one replay, with a step's result in its place."""
        storage = result.untyped_storage()
        if _layout_of(result) != self.layout or storage.nbytes() < self.block.size:
            storage = result.new_empty(self.block.size, dtype=torch.uint8).untyped_storage()
            self.over(storage).copy_(result)
        return storage


def _layout_of(tensor: torch.Tensor) -> tuple[int, tuple[int, ...], tuple[int, ...]]:
    return int(tensor.storage_offset()), tuple(tensor.shape), tensor.stride()


def _is_plain(tensor: torch.Tensor) -> bool:
    is_dense = type(tensor) is torch.Tensor and tensor.layout is torch.strided
    return is_dense and not (tensor.is_nested or tensor.is_conj() or tensor.is_neg())


def _key(tensor: torch.Tensor) -> int | None:
    return tensor.untyped_storage()._cdata if _is_plain(tensor) else None


class Blocks:
    """Those of one capture."""

    def __init__(self) -> None:
        self._known: dict[int | None, Block] = {}
        self._kept: list[torch.UntypedStorage | None] = []

    def add(self, result: torch.Tensor, inputs: list[torch.Tensor]) -> None:
        key = _key(result)
        if key and result.nbytes >= _SMALLEST and key not in map(_key, inputs):
            storage = result.untyped_storage()
            self._known.setdefault(key, Block(StorageWeakRef(storage), storage.nbytes()))

    def stand_in(self, tensor: torch.Tensor) -> torch.Tensor | Part:
        """The same memory, under metadata that later in-place view operators cannot change."""
        block = self._known.get(_key(tensor)) if self._known else None
        if block is None or block.size != tensor.untyped_storage().nbytes():
            return tensor.detach()
        return Part(block, tensor.dtype, _layout_of(tensor))

    def keep_all(self) -> None:
        """Something has the addresses of those that are in use now."""
        self._kept += [block.storage() for block in self._known.values()]
        self._kept = list({each._cdata: each for each in self._kept if each is not None}.values())
