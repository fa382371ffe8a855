"""Intel GPUs, in torch itself."""

from __future__ import annotations

from typing import Any

from .._core.lazy import torch
from .base import Backend, Visibility


class XpuBackend(Backend):
    name = "xpu"
    # The driver skips entries that are out of range, so one that no machine has hides everything.
    visibility = Visibility(
        "ZE_AFFINITY_MASK", keeps_order=False, empty_shows_all=True, nothing="4095"
    )
    collectives = "xccl"
    has_triton = True
    served_by_inductor = True
    graph_class = "XPUGraph"
    profiler_activity = "XPU"
    markers = "profiler.itt"
    switches = {  # noqa: RUF012
        "conv_tf32": "backends.mkldnn.allow_tf32",
        "deterministic": "backends.mkldnn.deterministic",
    }
    lacks = "default_stream"
    extras = """memory_snapshot can_device_access_peer get_per_process_memory_fraction utilization temperature
        power_draw clock_rate memory_usage device_memory_used"""

    def has_markers(self) -> bool:
        return not self.loaded or bool(torch.profiler.itt.is_available())

    def properties(self, index: int) -> dict[str, Any]:
        reported = self.module.get_device_properties(index)
        renamed = {
            "multi_processor_count": "gpu_subslice_count",
            "L2_cache_size": "last_level_cache_size",
            "is_integrated": "is_integrated_gpu",
        }
        facts = {
            ours: int(getattr(reported, theirs))
            for ours, theirs in renamed.items()
            if hasattr(reported, theirs)
        }
        return {**super().properties(index), **facts}

    def supports_dtype(self, dtype: torch.dtype, index: int) -> bool:
        # Allocation succeeds for every dtype here, and only kernels fail.
        flags = {torch.float64: "has_fp64", torch.complex128: "has_fp64", torch.float16: "has_fp16"}
        if dtype in flags:
            return bool(getattr(self.module.get_device_properties(index), flags[dtype]))
        return super().supports_dtype(dtype, index)
