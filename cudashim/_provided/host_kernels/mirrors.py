"""Host memory that stands for a vendor's device memory while a kernel runs on the host.

A mirror reserves addresses for a whole storage, so that views and aliases keep their distances, but
holds only the pages that were asked for. The rest can be neither read nor written. On the host
device there are no mirrors: kernels get the memory itself.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import mmap
import sys
from collections.abc import Iterator

import torch

from cudashim._core import private, views

PAGE = mmap.PAGESIZE
_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0  # MAP_NORESERVE, which Python 3.13 names
_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32}
_MOST_SLICES = 16  # beyond this many separate changes, one indexed write is quicker


@contextlib.contextmanager
def plain_torch() -> Iterator[None]:
    """torch with no patch, mode, subclass or autograd in the way."""
    with (
        views.briefly_native(),
        private.DisableTorchFunction(),
        private.disable_current_modes(),
        torch.inference_mode(),
    ):
        yield


@functools.cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None)
    libc.mprotect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
    libc.memcmp.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
    return libc


class Mirror:
    """Use it under `plain_torch`: `open`, `fetch` any number of times, `write_back`, `close`."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._present = bytearray(size // PAGE + 1)  # one for each page
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE
        # With a spare page, which is never present, between it and the next mirror.
        self._memory = mmap.mmap(-1, (len(self._present) + 1) * PAGE, flags)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        _libc().mprotect(self.address, len(self._memory), 0)
        self._fetched: list[tuple[slice, torch.Tensor]] = []  # elements, and what they held

    def holds(self, address: int) -> bool:
        return self.address <= address <= self.address + self.size

    def first_element_of(self, tensor: torch.Tensor) -> torch.Tensor:
        """A host tensor at the address that stands for that of one in this storage."""
        offset = int(tensor.storage_offset()) * tensor.element_size()
        return torch.frombuffer(self._memory, dtype=tensor.dtype, count=1, offset=offset)

    def open(self, storage: torch.UntypedStorage, item_size: int) -> None:
        """`item_size` is that of the narrowest type in use. No larger piece is written back."""
        bits = _BITS[min(item_size, 4)]
        self._host = torch.frombuffer(self._memory, dtype=bits)
        self._device = torch.empty(0, dtype=bits, device=storage.device)
        self._device.set_(storage, 0, (self.size // bits.itemsize,), (1,))

    def fetch(self, span: range) -> None:
        """Bring in the pages of these bytes that are not here yet."""
        last = min(-(-span.stop // PAGE), len(self._present))
        first = self._present.find(0, span.start // PAGE, last)
        while first >= 0:
            end = found if (found := self._present.find(1, first, last)) >= 0 else last
            self._present[first:end] = b"\1" * (end - first)
            writable = mmap.PROT_READ | mmap.PROT_WRITE
            _libc().mprotect(self.address + first * PAGE, (end - first) * PAGE, writable)
            per_page = PAGE // self._host.element_size()
            part = slice(first * per_page, min(end * per_page, len(self._device)))
            before = self._device[part].cpu()
            self._host[part] = before
            self._fetched.append((part, before))
            first = self._present.find(0, end, last)

    def write_back(self) -> None:
        """Only what changed: another thread or stream may be writing to the rest."""
        for part, before in self._fetched:
            now = self._host[part]
            if not _libc().memcmp(now.data_ptr(), before.data_ptr(), before.nbytes):
                continue
            target, changed = self._device[part], now != before
            edge = changed.new_zeros(1)
            ends = changed.diff(prepend=edge, append=edge).nonzero().view(-1, 2)
            if len(ends) <= _MOST_SLICES:
                for start, stop in ends.tolist():
                    target[start:stop].copy_(now[start:stop].clone())
            else:
                places = changed.nonzero().view(-1)
                target.index_put_((places.to(target.device),), now[places].to(target.device))

    def close(self) -> None:
        """Give up the pages, and let go of the storage."""
        self._fetched.clear()
        self._present = bytearray(len(self._present))
        self._memory.madvise(mmap.MADV_DONTNEED)
        _libc().mprotect(self.address, len(self._memory), 0)
        del self._device
