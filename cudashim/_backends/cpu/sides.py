"""On the cpu backend, which side of the imagined bus a storage is on.

Transfers and CUDA factories mark their storages. Computed tensors carry no mark, and their side is
unknown.
"""

from __future__ import annotations

import gc
import threading
from typing import Any

import torch

from ..._core import state
from ..._core.settings import MAX_DEVICES
from ..._core.storage_notes import attach, storage_of

HOST = -1  # any other side is a device index; None is unknown

# All of these equal torch.device("cpu"). Which object it is says which side was meant.
DEVICES = tuple(torch.device("cpu") for _ in range(MAX_DEVICES))
CURRENT_DEVICE = torch.device("cpu")
UNKNOWN = torch.device("cpu")
INDEX_BY_ID = {id(device): index for index, device in enumerate(DEVICES)}
DEVICE_IDS = {id(CURRENT_DEVICE), *INDEX_BY_ID}

allocated = [0] * MAX_DEVICES
peak = [0] * MAX_DEVICES


class _Current(threading.local):
    index = 0


current = _Current()


@state.on_uninstall
def _forget() -> None:
    global current
    current = _Current()  # for every thread
    peak[:] = allocated


class _Mark:
    """Counts its storage's bytes for as long as that lives."""

    __slots__ = ("nbytes", "side")

    def __init__(self, side: int, nbytes: int) -> None:
        self.side, self.nbytes = side, nbytes
        allocated[side] += nbytes
        peak[side] = max(peak[side], allocated[side])

    def __del__(self, allocated: list[int] = allocated) -> None:  # globals may be gone at exit
        allocated[self.side] -= self.nbytes


def of_storage(storage: Any) -> int | None:
    mark = getattr(storage, "_cudashim_side", None)
    return None if mark is None else int(mark.side)


def of(tensor: torch.Tensor) -> int | None:
    return of_storage(storage_of(tensor))


class _HostMark:
    side = HOST


def mark_storage(storage: Any, side: int | None) -> None:
    if storage is not None and side is not None:
        mark = _HostMark if side == HOST else _Mark(side, storage.nbytes())
        attach(storage, "_cudashim_side", mark)


def mark(tensor: torch.Tensor, side: int | None) -> torch.Tensor:
    mark_storage(storage_of(tensor), side)
    return tensor


def device_for(side: int | None) -> torch.device:
    if side is None:
        return UNKNOWN
    return torch.device("cpu") if side == HOST else DEVICES[side]


def meant_by(device: Any) -> int | None:
    """The side that a translated cpu device stands for."""
    if device is CURRENT_DEVICE:
        return current.index
    return None if device is UNKNOWN else INDEX_BY_ID.get(id(device), HOST)


def is_device_side(device: Any) -> bool:
    return id(device) in DEVICE_IDS


def mark_all_as_host() -> None:
    """Before the first request for a GPU, every tensor that there is must be the host's."""
    for tensor in gc.get_referrers(torch.Tensor, torch.nn.Parameter):
        if type(tensor) in (torch.Tensor, torch.nn.Parameter) and of(tensor) is None:
            mark(tensor, HOST)
