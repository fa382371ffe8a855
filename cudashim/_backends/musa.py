"""Moore Threads, through torch_musa."""

from __future__ import annotations

from typing import Any

from .._core.lazy import torch
from .base import Backend
from .visibility.vendor_variable import Visibility


class MusaBackend(Backend):
    name = "musa"
    plugin = "torch_musa"
    libraries_since = {"transformers": "4.45"}  # noqa: RUF012
    visibility = Visibility("MUSA_VISIBLE_DEVICES", read_at_import=True)
    collectives = "mccl"
    allocator_variable = "PYTORCH_MUSA_ALLOC_CONF"
    allocator_options = ("expandable_segments", "max_split_size_mb", "garbage_collection_threshold")
    plugin_extends_inductor = True
    inductor_needs_triton = True
    graph_class = "MUSAGraph"
    profiler_activity = "MUSA"
    switches = dict.fromkeys(("conv_tf32", "matmul_tf32"), "backends.mudnn.allow_tf32")
    extras = """memory_summary memory_snapshot can_device_access_peer ipc_collect
        get_allocator_backend"""

    def idle_answers(self) -> dict[str, Any]:
        return {"torch.musa:get_amp_supported_dtype": [torch.float16, torch.bfloat16]}

    def supports_dtype(self, dtype: torch.dtype, index: int) -> bool:
        """`is_bf16_supported()` also says yes of a card that can only store bfloat16."""
        if dtype is torch.bfloat16:
            return tuple(self.call("get_device_capability", index)) >= (2, 2)
        return super().supports_dtype(dtype, index)
