"""Huawei Ascend, through torch_npu."""

from __future__ import annotations

import os
from typing import Any

from .._core.lazy import torch
from .base import Backend
from .visibility.vendor_variable import Visibility


class NpuBackend(Backend):
    name = "npu"
    plugin = "torch_npu"
    visibility = Visibility("ASCEND_RT_VISIBLE_DEVICES", keeps_order=False)
    driver_count = "_device_count_ascend_hal"
    # Otherwise is_available(), which the plugin's Module.to calls, fixes the choice of cards.
    environment = {"PYTORCH_HAL_BASED_NPU_CHECK": "1"}  # noqa: RUF012
    collectives = "hccl"
    collective_variables = {"NCCL_SOCKET_IFNAME": "HCCL_SOCKET_IFNAME"}  # noqa: RUF012
    allocator_variable = "PYTORCH_NPU_ALLOC_CONF"
    allocator_options = ("expandable_segments", "max_split_size_mb", "garbage_collection_threshold")
    plugin_extends_inductor = True
    has_channels_last = False
    fused_steps_obey_scaler = False  # its own scaler passes an argument that torch has dropped
    graph_class = "NPUGraph"
    markers = "npu.mstx"
    switches = {"matmul_tf32": "npu.matmul.allow_hf32", "conv_tf32": "npu.conv.allow_hf32"}  # noqa: RUF012
    float64 = False  # the plugin would cast it to float32
    extras = """memory_summary memory_snapshot can_device_access_peer utilization ipc_collect
        get_per_process_memory_fraction get_allocator_backend set_sync_debug_mode
        get_sync_debug_mode host_memory_stats host_memory_stats_as_nested_dict
        reset_peak_host_memory_stats reset_accumulated_host_memory_stats"""

    @property
    def inductor_needs_triton(self) -> bool:  # type: ignore[override]
        """The plugin has other code generators, and names the chosen one here while it compiles."""
        return os.environ.get("TORCHINDUCTOR_NPU_BACKEND", "default") == "default"

    def idle_answers(self) -> dict[str, Any]:
        return {
            # Asked by autocast's constructor, by an optimizer's step, and by a DataLoader.
            "torch.npu:get_amp_supported_dtype": [torch.float16, torch.bfloat16, torch.float32],
            "torch.optim.optimizer:_get_foreach_kernels_supported_devices": [],
            "torch.npu:synchronize": None,
            "torch_npu._C:_npu_set_thread_affinity": None,
            "torch_npu._C:_npu_reset_thread_affinity": None,
        }

    def refusals(self) -> dict[str, tuple[torch.dtype, ...]]:
        """Users report "not implemented for DT_COMPLEX64" from each, as in vllm-omni#4911."""
        operators = """index.Tensor gather gather.out index_put index_put_ _index_put_impl_
            index_add index_add_ index_add.out"""
        return {f"aten::{name}": (torch.complex64,) for name in operators.split()}

    def synchronize(self, index: int) -> None:
        self.module.init()  # as CUDA's does
        super().synchronize(index)
