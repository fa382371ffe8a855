"""Apple GPUs, in torch itself: one device, with no peak counters. 2.16's streams go unused."""

from __future__ import annotations

from typing import Any

from .._core.lazy import torch
from .base import Backend, below_torch


class MpsBackend(Backend):
    name = "mps"
    out_of_memory_text = "MPS backend out of memory"
    fills_in_index = True
    fallback_variable = "PYTORCH_ENABLE_MPS_FALLBACK"
    has_safe_async_copies = False  # pytorch/pytorch#189690
    fused_steps_obey_scaler = False  # until pytorch/pytorch#186360
    has_sync_batch_norm = False
    float64 = False
    pins_memory = False  # memory is unified
    # It has events, but timing one that was waited for can hang (pytorch/pytorch#162872).
    lacks = """Event Stream default_stream default_generators max_memory_allocated
        reset_accumulated_memory_stats"""

    def load(self) -> None:
        super().load()
        if torch.__version__ < "2.8":  # Inductor's Metal code generator was a prototype
            self.compile_backend = "aot_eager"

    def refusals(self) -> dict[str, tuple[torch.dtype, ...]]:
        if torch.__version__ >= "2.12":  # pytorch/pytorch#177794
            return {}
        operators = """gather gather.out scatter.src scatter_.src scatter.src_out scatter_add
            scatter_add_ scatter_add.out"""
        return {f"aten::{name}": (torch.complex64,) for name in operators.split()}

    def offers(self, name: str) -> bool:
        return name in ("memory_allocated", "mem_get_info") or super().offers(name)

    def properties(self, index: int) -> dict[str, Any]:
        facts = {
            "name": "Apple GPU",
            "total_memory": self.mem_get_info(index)[1],
            "is_integrated": 1,
        }
        for field, path in (
            ("name", "backends.mps.get_name"),
            ("multi_processor_count", "backends.mps.get_core_count"),
        ):
            if (ask := below_torch(path)) and below_torch("backends.mps.is_available")():
                facts[field] = ask()
        return facts

    def memory_stats(self, index: int) -> dict[str, int]:
        return {
            "allocated_bytes.all.current": self.module.current_allocated_memory(),
            "reserved_bytes.all.current": self.module.driver_allocated_memory(),
        }

    def mem_get_info(self, index: int) -> tuple[int, int]:
        total = int(self.module.recommended_max_memory())
        return max(0, total - self.module.driver_allocated_memory()), total
