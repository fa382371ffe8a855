"""`torch.cuda.cudart()`, which programs use to signal Nsight and to pin memory in place."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

import torch

from ..._core import patcher, private, state, usage
from ..._core.registry import Patch, Record, emulated, ignored
from ..._core.wrappers import Args, Kwargs, replace_for_legacy, wrap_for_legacy
from ..records import PublicNames
from . import memory
from .extensions import CUDA_CODE


class cudaError(enum.IntEnum):
    success = 0
    cudaErrorInvalidValue = 1
    cudaErrorMemoryAllocation = 2
    cudaErrorHostMemoryAlreadyRegistered = 712
    cudaErrorHostMemoryNotRegistered = 713


_MESSAGES = {
    0: "no error",
    1: "invalid argument",
    2: "out of memory",
    712: "part or all of the requested memory range is already mapped",
    713: "pointer does not correspond to a registered memory region",
}
_REGISTER = emulated("the memory says it is pinned, but is not locked, so copies are no quicker")
_INFO = Patch("torch.cuda:cudart().cudaMemGetInfo", support=memory.INFO)
_registered: dict[int, int] = {}  # start: end
_watching = False


@state.on_uninstall
def _forget() -> None:
    global _watching
    _watching = False
    _registered.clear()


def _overlaps_registered(start: int, end: int) -> bool:
    return any(start < last and first < end for first, last in list(_registered.items()))


def _is_pinned(
    wrapped: Callable[..., Any], tensor: torch.Tensor, args: Args, kwargs: Kwargs
) -> bool:
    if wrapped(*args, **kwargs):
        return True
    is_plain = tensor.is_cpu and tensor.layout is torch.strided and private.has_storage(tensor)
    return is_plain and _overlaps_registered(tensor.data_ptr(), tensor.data_ptr() + 1)


class _Runtime:
    cudaError = cudaError

    def cudaProfilerStart(self) -> int:
        return cudaError.success

    cudaProfilerStop = cudaProfilerStart

    def cudaGetErrorString(self, error: int) -> str:
        return _MESSAGES.get(error, "unrecognized error code")

    def cudaMemGetInfo(self, device: int) -> tuple[int, int]:
        usage.account(_INFO)
        return memory.mem_get_info(device)

    def cudaHostRegister(self, pointer: int, size: int, flags: int) -> int:
        global _watching
        usage.note("torch.cuda.cudart().cudaHostRegister", _REGISTER)
        if not pointer or size <= 0:
            return cudaError.cudaErrorInvalidValue
        with state.lock:
            if _overlaps_registered(pointer, pointer + size):
                return cudaError.cudaErrorHostMemoryAlreadyRegistered
            _registered[pointer] = pointer + size
            if not _watching:  # only now, so that other programs' is_pinned pays nothing
                _watching = True
                patcher.apply([Patch("torch:Tensor.is_pinned", wrap_for_legacy(_is_pinned))])
        return cudaError.success

    def cudaHostUnregister(self, pointer: int) -> int:
        if _registered.pop(pointer, None) is None:
            return cudaError.cudaErrorHostMemoryNotRegistered
        return cudaError.success

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return usage.note(f"torch.cuda.cudart().{name}", CUDA_CODE)


def _check_error(res: int) -> None:
    if res != cudaError.success:
        # The class's own constructor would ask the real runtime for the text.
        text = f"{_Runtime().cudaGetErrorString(res)} ({int(res)})"
        raise RuntimeError.__new__(torch.cuda.CudaError, text)


PATCHES: list[Record] = []
cuda = PublicNames(PATCHES, "torch.cuda")
cuda.add(
    "cudart",
    replace_for_legacy(_Runtime),
    ignored("the profiler signals do nothing, and calls on raw streams raise"),
)
cuda.add("check_error", replace_for_legacy(_check_error))
