"""The host device as a backend: `cpu` to get work done, and `sim` to rehearse a job."""

from __future__ import annotations

import os

from .._core import state
from .._core.errors import BackendError
from .base import Backend, Visibility

_loaded_as: tuple[str, int, int] | None = None  # the device cannot be unloaded or resized


class HostBackend(Backend):
    """cudashim's own PrivateUse1 device. torch has taken the name `cpu`, so it is `sim` there."""

    device_type = "sim"
    uses_host_memory = True
    visibility = Visibility("SIM_VISIBLE_DEVICES")
    collectives = "simccl"
    compile_backend = "aot_eager"
    float64 = True
    pins_memory = True
    lazy_tensors = False
    extras = "memory_stats _sleep share_storage"
    default_count = 1

    def default_memory(self) -> int:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

    def load(self) -> None:
        from .. import _device

        global _loaded_as
        asked = state.settings
        shape = (asked.devices or self.default_count, asked.device_memory or self.default_memory())
        if self._find_module() is None:
            try:
                _device.load(devices=shape[0], memory=shape[1])
            except RuntimeError as error:
                cause = str(error).removeprefix("cudashim: ")
                raise BackendError(
                    f"cudashim cannot use the {self.name} backend: {cause}"
                ) from None
            _loaded_as = (self.name, *shape)
        elif _loaded_as not in (None, (self.name, *shape)) and (
            asked.devices or asked.device_memory
        ):
            raise BackendError(
                "the host device is already loaded with other devices or memory. "
                "Start a new process."
            )
        super().load()


class CpuBackend(HostBackend):
    name = "cpu"

    def describe(self) -> str:
        return "the CPU"


class SimBackend(HostBackend):
    """It is never chosen automatically."""

    name = "sim"
    default_count = 2

    def default_memory(self) -> int:
        return 8 << 30

    def describe(self) -> str:
        count = _loaded_as[1] if _loaded_as else self.default_count
        return f"sim, with {count} simulated device{'s' * (count != 1)} (--devices changes that)"
