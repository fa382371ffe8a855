"""The host device as a backend: `cpu` to get work done, and `sim` to rehearse a job."""

from __future__ import annotations

import math
import os
import re
import time
from pathlib import Path
from typing import Any

from .._core import state
from .._core.errors import BackendError
from .base import Backend, Visibility

_SAMPLE_SECONDS = 10
_loaded_shape: tuple[int, int] | None = None  # the device cannot be unloaded or resized
loaded_by: type[HostBackend] | None = None


class HostBackend(Backend):
    """cudashim's own PrivateUse1 device. torch has taken the name `cpu`, so it is `sim` there."""

    device_type = "sim"
    uses_host_memory = True
    visibility = Visibility("SIM_VISIBLE_DEVICES")
    driver_count = "_count_without_starting"
    collectives = "simccl"
    float64 = True
    pins_memory = True
    lazy_tensors = False
    extras = "memory_stats _sleep share_storage"
    default_count = 1

    def default_memory(self) -> int:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if os.name == "posix" else 0

    @property
    def shape(self) -> tuple[int, int]:
        """How many devices there are, and the bytes of memory that each has."""
        asked = state.settings
        return _loaded_shape or (
            asked.devices or self.default_count,
            asked.device_memory or self.default_memory(),
        )

    def load(self) -> None:
        from .. import _device

        global _loaded_shape, loaded_by
        count, memory = self.shape
        asked = state.settings
        if self._find_module() is None:
            try:
                _device.load(devices=count, memory=memory)
            except RuntimeError as error:
                cause = str(error).removeprefix("cudashim: ")
                raise BackendError(
                    f"cudashim cannot use the {self.name} backend: {cause}"
                ) from None
            _loaded_shape, loaded_by = (count, memory), type(self)
        elif (asked.devices or count, asked.device_memory or memory) != (count, memory):
            raise BackendError(
                "the host device is already loaded with other devices or memory. "
                "Start a new process."
            )
        super().load()


class CpuBackend(HostBackend):
    """One device with the machine's memory. It is chosen where there is no accelerator."""

    name = "cpu"
    _sampled_at, _used_by_others = -math.inf, 0

    def describe(self) -> str:
        return "the CPU"

    def properties(self, index: int) -> dict[str, Any]:
        cores = os.cpu_count() or 1
        return {**super().properties(index), "name": "CPU", "multi_processor_count": cores}

    def mem_get_info(self, index: int) -> tuple[int, int]:
        """Unless it was given a size, the device shares its memory with every other program.

        Their share is sampled only now and then, since its jitter would hide the allocation that a
        program is measuring.
        """
        free, total = super().mem_get_info(index)
        if state.settings.device_memory:
            return free, total
        if (now := time.monotonic()) - self._sampled_at > _SAMPLE_SECONDS:
            ours = self.memory_stats(index)["allocated_bytes.all.current"]
            available = _available_memory() or total
            self._sampled_at, self._used_by_others = now, max(0, total - available - ours)
        return max(0, free - self._used_by_others), total


def _available_memory() -> int | None:
    """The bytes that the machine can still give out, where the system says."""
    figures = Path("/proc/meminfo")
    found = re.search(r"MemAvailable: *(\d+)", figures.read_text()) if figures.exists() else None
    return int(found[1]) * 1024 if found else None


class SimBackend(HostBackend):
    """Two devices of 8 GiB. It is never chosen automatically."""

    name = "sim"
    default_count = 2

    def default_memory(self) -> int:
        return 8 << 30

    def describe(self) -> str:
        count = self.shape[0]
        return f"sim, with {count} simulated device{'s' * (count != 1)} (--devices changes that)"
