"""Intel Gaudi, through habana_frameworks. A process has one device, and torch calls it index 0."""

from __future__ import annotations

import os

from .base import Backend, Visibility


class HpuBackend(Backend):
    name = "hpu"
    plugin = "habana_frameworks.torch"
    visibility = Visibility("HABANA_VISIBLE_MODULES")
    collectives = "hccl"
    profiler_activity = "HPU"
    compile_backend = "hpu_backend"
    float64 = False
    lacks = "empty_cache default_generators set_per_process_memory_fraction"
    extras = "memory_summary can_device_access_peer utilization memory_usage set_sync_debug_mode get_sync_debug_mode"

    def load(self) -> None:
        # Lazy mode runs nothing until mark_step(), which CUDA programs never call.
        if self._find_module() is None:
            os.environ.setdefault("PT_HPU_LAZY_MODE", "0")
        super().load()
