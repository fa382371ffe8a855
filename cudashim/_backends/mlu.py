"""Cambricon, through torch_mlu."""

from __future__ import annotations

from .base import Backend, Visibility


class MluBackend(Backend):
    name = "mlu"
    plugin = "torch_mlu"
    visibility = Visibility("MLU_VISIBLE_DEVICES", outranked_by=("CN_VISIBLE_DEVICES",))
    collectives = "cncl"
    plugin_extends_inductor = True
    graph_class = "MLUGraph"
    profiler_activity = "MLU"
    markers = "mlu.cnpx"
    switches = {  # noqa: RUF012
        "matmul_tf32": "backends.mlu.matmul.allow_tf32",
        "conv_tf32": "backends.cnnl.allow_tf32",
    }
    float64 = False  # the plugin computes it in float32
    extras = "memory_summary memory_snapshot can_device_access_peer ipc_collect"
