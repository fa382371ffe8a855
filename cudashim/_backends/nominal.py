"""NVIDIA-only facts about the machine, and the stated values that stand in for them."""

from __future__ import annotations

from typing import Any

from .._core import state
from .._core.lazy import torch
from .visibility import uuids

CUDA_VERSION = "12.4"
CUDNN_VERSION = 90100
NCCL_VERSION = (2, 21, 5)
CLOCK_KILOHERTZ = 1_410_000


class _Uuid(str):
    """As torch's, which prints without NVML's `GPU-`."""

    @property
    def bytes(self) -> list[int]:
        return list(bytes.fromhex(self.replace("-", "")))


def uuid_for(reported: Any, device_id: str) -> _Uuid:
    """Programs tell devices apart by it, so one that the vendor lacks is made up."""
    import uuid

    try:
        known = uuid.UUID(str(reported))
    except ValueError:
        known = uuid.UUID(int=0)
    return _Uuid(known if known.int else uuids.made_up(state.bound().name, device_id))


def capability(index: int | None = None) -> tuple[int, int]:
    """The compute capability of a device, by default the current one."""
    backend = state.bound()
    index = backend.current_device() if index is None else index
    return state.settings.capability or (
        (8, 0) if backend.supports_dtype(torch.bfloat16, index) else (7, 0)
    )
