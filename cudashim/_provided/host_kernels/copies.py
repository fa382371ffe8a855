"""Host copies of device tensors, for the length of one call.

Whole storages are copied, once each, so aliases stay aliases, and a kernel may reach past a view
as it can on a GPU.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Iterable
from typing import Any

import torch

from cudashim._core import state


def is_off_host(tensor: torch.Tensor) -> bool:
    return tensor.device.type not in ("cpu", "meta")


def storage_id(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def layout_of(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.size(), tensor.stride(), tensor.storage_offset()


def _whole(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor's storage as a vector. Writing to it does not count as a change of the tensor."""
    length = tensor.untyped_storage().nbytes() // tensor.element_size()
    return tensor.data.as_strided((length,), (1,), 0)


@functools.cache
def _memcmp() -> Any:
    function = ctypes.CDLL(None).memcmp
    function.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
    return function


class _Copy:
    def __init__(self, original: torch.Tensor) -> None:
        self.original = original
        self.host = original.to("cpu", copy=True)
        self._before = self.host.clone()

    def has_grown(self) -> bool:
        return self.host.untyped_storage().nbytes() > self._before.nbytes

    def write_back(self) -> None:
        # What was only read is left alone: another stream may be using it.
        if _memcmp()(self.host.data_ptr(), self._before.data_ptr(), self._before.nbytes):
            with torch.inference_mode():
                self.original.copy_(self.host)


class HostCopies:
    """Use it with the shim's patches and `__torch_function__` out of the way."""

    def __init__(self, tensors: Iterable[torch.Tensor], scratch: bool = False) -> None:
        """With `scratch`, host tensors are copied too."""
        self._copies: dict[int, _Copy] = {}
        self._uploaded: dict[int, torch.Tensor] = {}  # by host storage: the whole, on the device
        self._scratch = scratch
        # The narrowest type first, since it covers all of a storage that has several.
        for tensor in sorted(filter(self._needs_copy, tensors), key=torch.Tensor.element_size):
            if self._key(tensor) not in self._copies:
                whole = _whole(tensor) if self._has_storage(tensor) else tensor.detach()
                self._copies[self._key(tensor)] = _Copy(whole)

    def _needs_copy(self, tensor: torch.Tensor) -> bool:
        return self._scratch or is_off_host(tensor)

    @staticmethod
    def _has_storage(tensor: torch.Tensor) -> bool:
        return not is_off_host(tensor) or state.bound().has_storages()

    def _key(self, tensor: torch.Tensor) -> int:
        return storage_id(tensor) if self._has_storage(tensor) else id(tensor)

    def to_host(self, tensor: torch.Tensor) -> torch.Tensor:
        if not self._needs_copy(tensor):
            return tensor
        host = self._copies[self._key(tensor)].host
        if not self._has_storage(tensor):
            return host
        size, stride, offset = layout_of(tensor)
        view = host.new_empty(0, dtype=tensor.dtype)
        return view.set_(host.untyped_storage(), offset, size, stride)

    def host_storages(self) -> list[torch.UntypedStorage]:
        return [copy.host.untyped_storage() for copy in self._copies.values()]

    def write_back(self) -> None:
        for copy in self._copies.values():
            copy.write_back()
            if not copy.has_grown():
                self._uploaded[storage_id(copy.host)] = copy.original

    def to_device(self, host: torch.Tensor, device: torch.device) -> torch.Tensor:
        """After `write_back`. What shares memory on the host shares it on the device."""
        if host.layout != torch.strided or not state.bound().has_storages():
            return host.detach().to(device)
        key = storage_id(host)
        if key not in self._uploaded:
            self._uploaded[key] = _whole(host).to(device)
        whole = self._uploaded[key]
        if whole.dtype != host.dtype:
            fitting = whole.nbytes // host.element_size() * host.element_size()
            whole = whole.view(torch.uint8)[:fitting].view(host.dtype)
        return whole.as_strided(*layout_of(host)).data
