"""Moore Threads, through torch_musa."""

from __future__ import annotations

from .base import Backend, Visibility


class MusaBackend(Backend):
    name = "musa"
    plugin = "torch_musa"
    visibility = Visibility("MUSA_VISIBLE_DEVICES")
    collectives = "mccl"
    allocator_variable = "PYTORCH_MUSA_ALLOC_CONF"
    allocator_options = ("max_split_size_mb", "garbage_collection_threshold")
    plugin_extends_inductor = True
    graph_class = "MUSAGraph"
    profiler_activity = "MUSA"
    switches = {"conv_tf32": "backends.mudnn.allow_tf32"}  # noqa: RUF012
    extras = (
        "memory_summary memory_snapshot can_device_access_peer ipc_collect get_allocator_backend"
    )
