"""The compiled library, and the one moment at which the device reads its visibility variable."""

from __future__ import annotations

import ctypes
import os
import platform
from collections.abc import Callable

import torch

from .._core.errors import BuildError
from . import build

name = "sim"
capacity = 0
physical_count = 0
checks_sync = False
library: ctypes.CDLL
visible: list[int] | None = None  # physical ids, fixed by the first query
_read_visible: Callable[[int], list[int]]


def would_start_with() -> list[int]:
    return _read_visible(physical_count) if visible is None else visible


def start() -> list[int]:
    global visible
    visible = would_start_with()
    return visible


_count_visible = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: len(start()))


def _has_fast_bfloat16() -> bool:
    """Whether the processor multiplies in bfloat16 itself, and torch has the kernels for that.

    On x86, oneDNN also claims any processor with AVX-512, where it only emulates the type.
    """
    if not (torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()):
        return False
    return platform.machine() != "x86_64" or torch.cpu._is_avx512_bf16_supported()


def is_widened(operator: str, dtype: torch.dtype) -> bool:
    """Whether the device computes an operator in float32, given tensors of this dtype."""
    return dtype in (torch.float16, torch.bfloat16) and bool(
        library.sim_is_widened(operator.encode(), dtype is torch.bfloat16)
    )


def open_library(
    device_name: str,
    devices: int,
    memory: int,
    float64: bool,
    fallback: bool,
    read_visible: Callable[[int], list[int]],
) -> None:
    global name, capacity, physical_count, library, checks_sync, _read_visible
    path = build.library_path()
    try:
        library = ctypes.CDLL(str(path))
    except OSError as error:
        raise BuildError(
            f"cudashim: the host device's library does not load here ({error}). "
            f"Delete {path}, and it is built again for this machine."
        ) from None
    name, capacity, physical_count = device_name, memory, devices
    _read_visible = read_visible
    library.sim_kernel_count.restype = ctypes.c_int64
    library.sim_init_devices(devices, _count_visible)
    library.sim_init_memory(ctypes.c_int64(memory))
    library.sim_init_kernels(float64, fallback)
    library.sim_set_fast_bfloat16(_has_fast_bfloat16())
    checks_sync = os.environ.get("SIM_CHECK_SYNC", "") not in ("", "0")
    library.sim_check_sync(checks_sync)
