"""torch-xla: the generic backend, with the compiler that the plugin brings."""

from __future__ import annotations

from .base import Backend


class XlaBackend(Backend):
    name = "xla"
    plugin = "torch_xla"
    fills_in_index = True
    compile_backend = "openxla"
