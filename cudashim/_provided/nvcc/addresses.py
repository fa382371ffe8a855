"""The addresses that extensions hold of a vendor's tensors, and what a launch needs behind them.

`data_ptr` gives an address in a mirror, which lasts as long as the storage does. So a pointer that
an extension keeps between calls still means the same tensor.
"""

from __future__ import annotations

import bisect
import collections
import contextlib
from collections.abc import Iterator, Sequence

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from cudashim._ops.float64 import held

from ..host_kernels.mirrors import Mirror, plain_torch


class _Storage:
    """One whose address has been taken. It is not kept alive."""

    def __init__(self, storage: torch.UntypedStorage) -> None:
        self.reference, self.mirror = StorageWeakRef(storage), Mirror(storage.nbytes())
        self.item_size, self.is_on_device = 4, storage.device.type != "cpu"
        self.spans: set[range] = set()
        # No launch has had these as arguments, so their addresses may be in a table in memory.
        self.unclaimed: set[range] = set()


_storages: dict[int, _Storage] = {}  # by the address of their c10::StorageImpl
# The addresses of freed storages stay reserved for a while, so that a stale pointer is an error.
_retired: collections.deque[_Storage] = collections.deque(maxlen=256)


def _storage_from(implementation: int) -> torch.UntypedStorage | None:
    return torch.UntypedStorage._new_with_weak_ptr(implementation)  # type: ignore[no-any-return]


def mirror_of(implementation: int, start: int, stop: int, item_size: int) -> int:
    """The host address of a storage's first byte. Kernels may use those from `start` to `stop`."""
    storage = _storage_from(implementation)
    assert storage is not None
    storage = held.memory_of(storage)
    implementation = storage._cdata
    known = _storages.get(implementation)
    if known is None or known.mirror.size != storage.nbytes():
        _retired.extend([known] if known else [])
        known = _storages[implementation] = _Storage(storage)
    known.item_size = min(known.item_size, item_size)
    known.spans.add(range(start, stop))
    known.unclaimed.add(range(start, stop))
    return known.mirror.address


def storage_at(address: int) -> tuple[int, int]:
    """The storage that an address stands for, and the offset into it."""
    for implementation, known in _storages.items():
        if known.is_on_device and known.mirror.holds(address) and not known.reference.expired():
            return implementation, address - known.mirror.address
    raise RuntimeError(
        "cudashim: from_blob cannot make a device tensor over memory that is no tensor's, since "
        "cudaMalloc gives host memory here. Allocate with torch::empty, or use --backend cpu."
    )


def _needed_by(arguments: Sequence[int]) -> Iterator[tuple[int, _Storage, set[range]]]:
    """Any word of a launch's arguments may be a pointer, since they include structures."""
    words = sorted(set(arguments))
    for implementation, known in list(_storages.items()):
        if known.reference.expired():
            _retired.append(_storages.pop(implementation))
            continue
        base = known.mirror.address
        first, last = (bisect.bisect(words, base + end) for end in (-1, known.mirror.size))
        offsets = [word - base for word in words[first:last]]
        named = {span for span in known.spans for at in offsets if span.start <= at <= span.stop}
        known.unclaimed -= named
        if named or known.unclaimed:
            yield implementation, known, named | known.unclaimed


@contextlib.contextmanager
def brought_to_host(arguments: Sequence[int]) -> Iterator[None]:
    """Around a launch. If it fails, the device's memory is left as it was."""
    with plain_torch(), contextlib.ExitStack() as opened:
        mirrors = []
        for implementation, known, spans in _needed_by(arguments):
            storage = _storage_from(implementation)
            if storage is not None and storage.nbytes() == known.mirror.size:
                known.mirror.open(storage, known.item_size)
                opened.callback(known.mirror.close)
                mirrors.append(known.mirror)
                for span in spans:
                    known.mirror.fetch(span)
        yield
        for mirror in mirrors:
            mirror.write_back()
