"""torch-xla: the generic backend, with the compiler that the plugin brings."""

from __future__ import annotations

from .base import Backend


class XlaBackend(Backend):
    name = "xla"
    plugin = "torch_xla"
    compile_backend = "openxla"
