"""One call into a host-built extension: tensors go to the host, and results come back."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Callable, Iterator
from ctypes import c_bool, c_char_p, c_int, c_void_p
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from cudashim._core import devices, private, state, usage, views
from cudashim._core.registry import degraded
from cudashim._core.wrappers import Args, Kwargs

from ..host_kernels import account
from ..host_kernels.copies import HostCopies, is_off_host, layout_of, storage_id
from .build import compute_capability

_KEEPS_A_COPY = degraded(
    "it keeps a tensor after the call, and what it keeps is a host copy that later writes on "
    "either side do not reach"
)


class _Across(torch.autograd.Function):
    """Ties a copy that was already made to its original, for code that uses autograd in C++."""

    @staticmethod
    def forward(ctx: Any, original: torch.Tensor, copy: list[torch.Tensor]) -> torch.Tensor:
        ctx.device = original.device
        return copy.pop()

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:  # type: ignore[override]
        return gradient.to(ctx.device), None


@contextlib.contextmanager
def _plain_torch() -> Iterator[None]:
    with views.briefly_native(), private.DisableTorchFunction():
        yield


class Runtime:
    """The functions at the end of csrc/runtime.cpp, in one library."""

    def __init__(self, handle: ctypes.CDLL, name: str) -> None:
        self.native, self.name = handle, f"the CUDA extension {name}"
        handle.cudashim_enter.argtypes = (c_int, c_int, c_int, c_bool, c_bool)
        handle.cudashim_place.argtypes = (c_void_p, c_bool)
        handle.cudashim_is_on_device.argtypes = (c_void_p,)
        handle.cudashim_is_on_device.restype = c_bool
        handle.cudashim_leave.restype = handle.cudashim_take_timing.restype = c_char_p
        self._started = False

    def call(
        self, function: Callable[..., Any], args: Args, kwargs: Kwargs, differentiable: bool = True
    ) -> Any:
        account.before_running(self.name, account.COMPILED)
        if not self._started:  # not at import, which must not start the device
            self.native.cudashim_adopt_v1(compute_capability())
            self._started = True
        leaves, structure = private.tree_flatten((args, kwargs))
        with _plain_torch():
            call = _Call(self.native, leaves, differentiable and torch.is_grad_enabled())
        call.enter()
        try:
            result = call.run(function, structure)
        finally:
            unchecked_error = self.native.cudashim_leave()
            self.record_timings()
        if unchecked_error:
            raise RuntimeError(f"CUDA error: {unchecked_error.decode()} (in {self.name})")
        copies = call.release()
        if not all(copy.expired() for copy in copies):
            usage.note(self.name, _KEEPS_A_COPY)
        return result

    def record_timings(self) -> None:
        calls, seconds = ctypes.c_uint64(), ctypes.c_double()
        while name := self.native.cudashim_take_timing(ctypes.byref(calls), ctypes.byref(seconds)):
            kernel = f"CUDA kernel {name.decode(errors='replace')}"
            account.record(kernel, account.COMPILED, calls.value, seconds.value)


class _Call:
    def __init__(self, native: ctypes.CDLL, leaves: list[Any], differentiable: bool) -> None:
        self.native, self.leaves, self.backend = native, leaves, state.bound()
        tensors = {id(leaf): leaf for leaf in leaves if isinstance(leaf, torch.Tensor)}.values()
        moving = [tensor for tensor in tensors if is_off_host(tensor)]
        self.staying = [t for t in tensors if t.device.type == "cpu" and t.layout == torch.strided]
        named = [devices.rename(leaf) for leaf in leaves if isinstance(leaf, torch.device)]
        named = [tensor.device for tensor in moving] + [d for d in named if d.type != "cpu"]
        self.mostly_on_device = bool(named) or not self.staying
        self.index = next((d.index for d in named if d.index is not None), None)
        if self.index is None:
            self.index = self.backend.current_device()
        self.copies = HostCopies(moving)
        self.hosts: dict[int, torch.Tensor] = {}
        self.pairs: list[tuple[torch.Tensor, torch.Tensor, tuple[Any, ...], Any]] = []
        self.in_a_graph = False
        for tensor in moving:
            host = self.copies.to_host(tensor)
            if tensor.requires_grad:
                host = _Across.apply(tensor, [host]) if differentiable else host.requires_grad_()
            self.hosts[id(tensor)] = host
            self.pairs.append((tensor, host, (storage_id(host), *layout_of(host)), host.grad_fn))

    def enter(self) -> None:
        count = self.backend.device_count()
        threads = torch.get_num_threads()
        self.native.cudashim_enter(self.index, count, threads, self.mostly_on_device, False)
        for tensor in self.staying:
            self.native.cudashim_place(storage_id(tensor), False)

    def run(self, function: Callable[..., Any], structure: Any) -> Any:
        args, kwargs = structure.unflatten(map(self._inward, self.leaves))
        try:
            result = function(*args, **kwargs)
        finally:
            with _plain_torch():
                self.copies.write_back()
                self._follow_changes_in_place()
        with _plain_torch():
            return private.tree_map(self._outward, result)

    def release(self) -> list[StorageWeakRef]:
        """Drop the host copies. Returns those that only the extension could still be holding."""
        copies = [] if self.in_a_graph else [*map(StorageWeakRef, self.copies.host_storages())]
        del self.copies, self.hosts, self.pairs
        return copies

    def _inward(self, leaf: Any) -> Any:
        if isinstance(leaf, torch.device) and leaf.type != "meta":
            return torch.device("cpu")
        return self.hosts.get(id(leaf), leaf)

    def _follow_changes_in_place(self) -> None:
        for tensor, host, layout, history in self.pairs:
            if (storage_id(host), *layout_of(host)) != layout:  # resized, or set to other memory
                tensor.data = self.copies.to_device(host, tensor.device)
            if host.grad_fn is not history:
                tensor.copy_(host)
                self.in_a_graph = True
            elif not host.is_inference() and host._version > 1 and not tensor.is_inference():
                torch.autograd.graph.increment_version(tensor)

    def _outward(self, leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor) or leaf.device.type != "cpu":
            return leaf
        for tensor, host, *_ in self.pairs:
            if host is leaf:
                return tensor
        storage = storage_id(leaf) if leaf.layout == torch.strided else None
        if not self.native.cudashim_is_on_device(storage):
            self.in_a_graph |= leaf.requires_grad
            return leaf
        on_device = self.copies.to_device(leaf, self.backend.device(self.index))
        if leaf.grad_fn is None:
            return on_device.requires_grad_(leaf.requires_grad)
        self.in_a_graph = True
        return _Across.apply(leaf, [on_device])
