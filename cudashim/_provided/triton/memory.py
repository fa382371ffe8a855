"""A kernel's loads and stores: on the memory itself, or on mirrors of a vendor's.

NumPy does them, as indexing into an array that covers the whole address space. That is ten times as
fast as the interpreter's own loop.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Iterator
from types import SimpleNamespace

import numpy as np
import torch

from cudashim._core import state, usage
from cudashim._core.registry import unsupported

from ..host_kernels.mirrors import PAGE, Mirror

_FOREIGN_POINTER = unsupported(
    "the interpreter works on host copies of a kernel's arguments, and this address is in none",
    "Pass the tensors as arguments, or use --backend cpu.",
)
_NOTHING = np.zeros(1, np.uint64)  # what a lane that is masked off reads
_FEW_PAGES = 16


@functools.cache
def _everything(dtype: np.dtype) -> np.ndarray:
    """NumPy refuses a null address, so element 0 is at that of the second."""
    layout = {"data": (dtype.itemsize, False), "shape": (2**56 // dtype.itemsize,)}
    interface = {**layout, "typestr": dtype.str, "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _indices(addresses: np.ndarray, dtype: np.dtype) -> np.ndarray:
    indices = addresses.view(np.int64) >> (dtype.itemsize.bit_length() - 1)
    indices -= 1
    return indices


class Memory:
    """What one launch can reach. This one is the host device's, and so needs no copies."""

    def __init__(self) -> None:
        self._overwritten: list[tuple[np.ndarray, np.ndarray]] | None = None

    def on_host(self, tensor: torch.Tensor) -> torch.Tensor:
        """A tensor with the type of this one, and the address that the kernel is to be given."""
        return tensor

    def write_back(self) -> None:
        """The launch went well."""

    def _reach(self, addresses: np.ndarray, mask: np.ndarray | None = None) -> None:
        """Make these addresses usable."""

    def load(self, addresses: np.ndarray, mask: np.ndarray | None, dtype: np.dtype) -> np.ndarray:
        self._reach(addresses, mask)
        if mask is not None:
            addresses = np.where(mask, addresses, np.uint64(_NOTHING.ctypes.data))
        return _everything(dtype).take(_indices(addresses, dtype))

    def store(self, addresses: np.ndarray, mask: np.ndarray | None, values: np.ndarray) -> None:
        if mask is not None:
            addresses, values = addresses[mask], values[mask]
        _everything(values.dtype)[self.prepare_to_write(addresses, values.dtype)] = values

    def prepare_to_write(self, addresses: np.ndarray, dtype: np.dtype) -> np.ndarray:
        self._reach(addresses)
        indices = _indices(addresses, dtype)
        if self._overwritten is not None:
            self._overwritten.append((indices, _everything(dtype).take(indices)))
        return indices

    @contextlib.contextmanager
    def undone_on_error(self, and_on_success: bool = False) -> Iterator[None]:
        overwritten: list[tuple[np.ndarray, np.ndarray]] = []
        self._overwritten = overwritten
        try:
            yield
            if not and_on_success:
                overwritten.clear()
        finally:
            self._overwritten = None
            for indices, before in reversed(overwritten):
                _everything(before.dtype)[indices] = before


class _MirroredMemory(Memory):
    """A vendor's. Pages come to the host when the kernel first touches them."""

    def __init__(self, tensors: list[torch.Tensor]) -> None:
        super().__init__()
        self._mirrors: dict[int, Mirror] = {}
        self._copies: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self._host_storages = [tensor.untyped_storage() for tensor in tensors if tensor.is_cpu]
        # The narrowest type first, since changes are written back in pieces of that size.
        for tensor in sorted((t for t in tensors if not t.is_cpu), key=torch.Tensor.element_size):
            if not state.bound().has_storages():  # a lazy device has only whole tensors
                self._copies[id(tensor)] = tensor, tensor.cpu()
                self._host_storages.append(self._copies[id(tensor)][1].untyped_storage())
            elif (storage := tensor.untyped_storage())._cdata not in self._mirrors:
                self._mirrors[storage._cdata] = Mirror(storage.nbytes())
                self._mirrors[storage._cdata].open(storage, tensor.element_size())

    def on_host(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.is_cpu or id(tensor) in self._copies:
            return self._copies.get(id(tensor), (tensor, tensor))[1]
        return self._mirrors[tensor.untyped_storage()._cdata].first_element_of(tensor)

    def _reach(self, addresses: np.ndarray, mask: np.ndarray | None = None) -> None:
        addresses = (addresses if mask is None else addresses[mask]).view(np.int64).ravel()
        for mirror in self._mirrors.values():
            is_inside = (addresses >= mirror.address) & (addresses < mirror.address + mirror.size)
            if is_inside.any():
                for span in _spans(addresses[is_inside] - mirror.address):
                    mirror.fetch(span)
                addresses = addresses[~is_inside]
        for storage in self._host_storages:
            offsets = addresses - storage.data_ptr()
            addresses = addresses[(offsets < 0) | (offsets >= storage.nbytes())]
        if addresses.size:
            usage.note("a Triton kernel's pointer beyond its arguments", _FOREIGN_POINTER)

    def write_back(self) -> None:
        for mirror in self._mirrors.values():
            mirror.write_back()
        for tensor, copy in self._copies.values():
            if not torch.equal(tensor.cpu(), copy):
                tensor.copy_(copy)


def _spans(offsets: np.ndarray) -> Iterable[range]:
    """The runs of pages that some offsets are in."""
    first, last = int(offsets.min()), int(offsets.max())
    if last - first < _FEW_PAGES * PAGE:
        return [range(first, last + 1)]
    pages = np.unique(offsets // PAGE)
    runs = np.split(pages, np.flatnonzero(np.diff(pages) > 1) + 1)
    return (range(int(run[0]) * PAGE, (int(run[-1]) + 1) * PAGE) for run in runs)


def of(tensors: list[torch.Tensor]) -> Memory:
    """The memory of a launch that has these arguments."""
    return Memory() if state.bound().uses_host_memory else _MirroredMemory(tensors)
