"""The compiled library, and the one moment at which the device reads its visibility variable."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable

from . import build

name = "sim"
capacity = 0
physical_count = 0
library: ctypes.CDLL
visible: list[int] | None = None  # physical ids, fixed by the first query
_read_visible: Callable[[int], list[int]]


def start() -> list[int]:
    global visible
    if visible is None:
        visible = _read_visible(physical_count)
    return visible


_count_visible = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: len(start()))


def open_library(
    device_name: str,
    devices: int,
    memory: int,
    float64: bool,
    read_visible: Callable[[int], list[int]],
) -> None:
    global name, capacity, physical_count, library, _read_visible
    library = ctypes.CDLL(str(build.library_path()))
    name, capacity, physical_count = device_name, memory, devices
    _read_visible = read_visible
    library.sim_kernel_count.restype = ctypes.c_int64
    library.sim_init_devices(devices, _count_visible)
    library.sim_init_memory(ctypes.c_int64(memory))
    library.sim_init_kernels(float64)
    library.sim_check_sync(os.environ.get("SIM_CHECK_SYNC", "") not in ("", "0"))
