"""On the cpu backend, which side of the imagined bus a storage is on.

Transfers and CUDA factories mark their storages. Computed tensors carry no mark, and their side is unknown.
"""

from __future__ import annotations

import ctypes
import threading
from typing import Any

import torch

from ..._core.settings import MAX_DEVICES

HOST = -1  # any other side is a device index; None is unknown

# All of these equal torch.device("cpu"). Which object it is says which side was meant.
DEVICES = tuple(torch.device("cpu") for _ in range(MAX_DEVICES))
CURRENT_DEVICE = torch.device("cpu")
UNKNOWN = torch.device("cpu")
INDEX_BY_ID = {id(device): index for index, device in enumerate(DEVICES)}
DEVICE_IDS = {id(CURRENT_DEVICE), *INDEX_BY_ID}

allocated = [0] * MAX_DEVICES
peak = [0] * MAX_DEVICES
_untyped_storage = torch._C.TensorBase.untyped_storage
# Older torch lets the garbage collector empty a live storage's __dict__, if a dead cycle held it (torch.save's does).
_COLLECTOR_CLEARS_STORAGES = torch.__version__ < "2.13"


class _Current(threading.local):
    index = 0


current = _Current()


class _Mark:
    """Lives in a storage's __dict__, so it dies with the storage and is never saved."""

    __slots__ = ("nbytes", "side")

    def __init__(self, side: int, nbytes: int) -> None:
        self.side, self.nbytes = side, nbytes
        if side != HOST:
            allocated[side] += nbytes
            peak[side] = max(peak[side], allocated[side])

    def __del__(self, allocated: list[int] = allocated) -> None:
        if self.side >= 0:
            allocated[self.side] -= self.nbytes


def storage_of(tensor: torch.Tensor) -> Any:
    """None for sparse tensors, and for the wrappers that transforms and compilers work with."""
    if getattr(type(tensor), "__torch_dispatch__", None) is not torch.Tensor.__torch_dispatch__:
        return None
    try:
        if not torch._C._has_torch_function_unary(tensor):
            return _untyped_storage(tensor)
        with torch._C.DisableTorchFunction():
            return _untyped_storage(tensor)
    except RuntimeError:
        return None


def of_storage(storage: Any) -> int | None:
    mark = getattr(storage, "_cudashim_side", None)
    return None if mark is None else int(mark.side)


def of(tensor: torch.Tensor) -> int | None:
    return of_storage(storage_of(tensor))


def attach(storage: Any, name: str, value: Any) -> None:
    """Set an attribute that lasts as long as the storage does."""
    setattr(storage, name, value)
    if _COLLECTOR_CLEARS_STORAGES:
        ctypes.pythonapi.PyObject_GC_UnTrack(ctypes.py_object(storage))


def mark_storage(storage: Any, side: int | None) -> None:
    if storage is not None and side is not None:
        attach(storage, "_cudashim_side", _Mark(side, storage.nbytes()))


def mark(tensor: torch.Tensor, side: int | None) -> torch.Tensor:
    mark_storage(storage_of(tensor), side)
    return tensor


def device_for(side: int | None) -> torch.device:
    return UNKNOWN if side is None else torch.device("cpu") if side == HOST else DEVICES[side]


def meant_by(device: Any) -> int | None:
    """The side that a translated cpu device stands for."""
    if device is CURRENT_DEVICE:
        return current.index
    return None if device is UNKNOWN else INDEX_BY_ID.get(id(device), HOST)


def is_device_side(device: Any) -> bool:
    return id(device) in DEVICE_IDS
