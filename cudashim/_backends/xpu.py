"""Intel GPUs, in torch itself."""

from __future__ import annotations

import sys
from typing import Any

from .._core import usage
from .._core.lazy import torch
from .base import Backend
from .visibility.vendor_variable import Visibility

# The driver skips entries that are out of range, so one that no machine has hides everything.
_SELECTOR = Visibility(
    "ONEAPI_DEVICE_SELECTOR", keeps_order=False, prefix="level_zero:", nothing="level_zero:4095"
)
_MASK = Visibility(
    "ZE_AFFINITY_MASK",
    keeps_order=False,
    empty_shows_all=True,
    nothing="4095",
    second_filter=_SELECTOR,
)
_MOST_DEVICES = 128


class XpuBackend(Backend):
    name = "xpu"
    libraries_since = {"transformers": "4.42"}  # noqa: RUF012
    visibility = _MASK
    driver_count = "_device_count_zes"
    fallback_variable = "PYTORCH_ENABLE_XPU_FALLBACK"
    collectives = "xccl"
    inductor_needs_triton = True
    has_triton = True
    graph_class = "XPUGraph"
    profiler_activity = "XPU"
    markers = "profiler.itt"
    switches = {  # noqa: RUF012
        "conv_tf32": "backends.mkldnn.allow_tf32",
        "matmul_tf32": "backends.mkldnn.allow_tf32",
        "deterministic": "backends.mkldnn.deterministic",
    }
    lacks = "default_stream"
    extras = """memory_snapshot can_device_access_peer get_per_process_memory_fraction utilization
        temperature power_draw clock_rate memory_usage device_memory_used"""

    @classmethod
    def usable_ids(cls) -> list[str] | None:
        """The mask counts an integrated GPU, which torch hides if there is a discrete one."""
        xpu: Any = sys.modules.get("torch.xpu")
        if not hasattr(xpu, "_enum_zes_device_infos"):
            return None
        integrated = []
        for slot in range(_MOST_DEVICES):
            if xpu._enum_zes_device_infos([slot]) <= 0:
                break
            integrated.append(xpu._cached_zes_device_infos.pop().is_integrated)
        if len(set(integrated)) < 2:
            return None
        return [str(slot) for slot, is_integrated in enumerate(integrated) if not is_integrated]

    def has_collectives(self, library: str) -> bool:
        """XCCL is not built on Windows, nor before torch 2.8."""
        if library != "xccl" or not self.loaded:
            return True
        return bool(getattr(torch.distributed, "is_xccl_available", bool)())

    def mem_get_info(self, index: int) -> tuple[int, int]:
        try:
            return super().mem_get_info(index)
        except RuntimeError as error:
            if "querying the available free memory" not in str(error):
                raise
        from .._core.registry import degraded

        reason = "this GPU does not report its free memory, so only this process's use is counted"
        usage.note("torch.cuda.mem_get_info", degraded(reason))
        total = int(self.module.get_device_properties(index).total_memory)
        return max(0, total - self.module.memory_reserved(index)), total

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
