"""Huawei Ascend, through torch_npu."""

from __future__ import annotations

from .base import Backend, Visibility


class NpuBackend(Backend):
    name = "npu"
    plugin = "torch_npu"
    visibility = Visibility("ASCEND_RT_VISIBLE_DEVICES", keeps_order=False)
    collectives = "hccl"
    collective_variables = {"NCCL_SOCKET_IFNAME": "HCCL_SOCKET_IFNAME"}  # noqa: RUF012
    allocator_variable = "PYTORCH_NPU_ALLOC_CONF"
    allocator_options = ("expandable_segments", "max_split_size_mb", "garbage_collection_threshold")
    plugin_extends_inductor = True
    graph_class = "NPUGraph"
    markers = "npu.mstx"
    switches = {"matmul_tf32": "npu.matmul.allow_hf32", "conv_tf32": "npu.conv.allow_hf32"}  # noqa: RUF012
    float64 = False  # the plugin casts it to float32
    extras = """memory_summary memory_snapshot can_device_access_peer get_per_process_memory_fraction utilization
        ipc_collect get_allocator_backend set_sync_debug_mode get_sync_debug_mode host_memory_stats
        host_memory_stats_as_nested_dict reset_peak_host_memory_stats reset_accumulated_host_memory_stats"""
