"""Cambricon, through torch_mlu."""

from __future__ import annotations

from .base import Backend
from .visibility.vendor_variable import Visibility


class MluBackend(Backend):
    name = "mlu"
    plugin = "torch_mlu"
    visibility = Visibility("MLU_VISIBLE_DEVICES", outranked_by=("CN_VISIBLE_DEVICES",))
    driver_count = "_device_count_cndev"
    # Otherwise any library's is_available() fixes the choice of cards.
    environment = {"PYTORCH_CNDEV_BASED_MLU_CHECK": "1"}  # noqa: RUF012
    collectives = "cncl"
    plugin_extends_inductor = True
    inductor_needs_triton = True
    graph_class = "MLUGraph"
    profiler_activity = "MLU"
    markers = "mlu.cnpx"
    switches = {  # noqa: RUF012
        "matmul_tf32": "backends.mlu.matmul.allow_tf32",
        "conv_tf32": "backends.cnnl.allow_tf32",
    }
    float64 = False  # the plugin computes it in float32
    extras = "memory_summary memory_snapshot can_device_access_peer ipc_collect"
