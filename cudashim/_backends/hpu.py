"""Intel Gaudi, through habana_frameworks. A process has one device, and torch calls it index 0."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from .._core import ledger
from .._core.errors import UnsupportedError
from .._core.lazy import torch
from .base import Backend, Visibility


class HpuBackend(Backend):
    name = "hpu"
    plugin = "habana_frameworks.torch"
    visibility = Visibility("HABANA_VISIBLE_MODULES")
    collectives = "hccl"
    profiler_activity = "HPU"
    compile_backend = "hpu_backend"
    float64 = False
    real_indices = False
    lacks = "empty_cache default_generators set_per_process_memory_fraction"
    extras = "memory_summary can_device_access_peer utilization memory_usage set_sync_debug_mode get_sync_debug_mode"

    _current = 0
    _claimed = False

    def load(self) -> None:
        # Lazy mode runs nothing until mark_step(), which CUDA programs never call.
        if self._find_module() is None and "PT_HPU_LAZY_MODE" not in os.environ:
            ledger.set_variable("PT_HPU_LAZY_MODE", "0")
        super().load()

    def claim(self, index: int | None) -> None:
        self.check_index(index)
        self.set_device(self._current if index is None else index)
        self._claimed = True

    def set_device(self, index: int) -> None:
        if index == self._current:
            return
        if self._claimed:
            raise UnsupportedError(
                f"cudashim: a process can use only one Gaudi device, and this one has cuda:{self._current}, "
                f"not cuda:{index}. Start one process per device, with torchrun."
            )
        self.module.set_device(index)
        self._current = index

    def current_device(self) -> int:
        return self._current

    def device(self, index: int | None) -> torch.device:
        return super().device(None if index is None else 0)

    def index_of(self, device: torch.device) -> int | None:
        return None if device.index is None else self._current

    @contextlib.contextmanager
    def on_device(self, index: int) -> Iterator[None]:
        yield  # the devices of a machine are alike, so questions go to this process's own
