"""Intel Gaudi, through habana_frameworks. A process has one device, and torch calls it index 0."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

from .._core.errors import UnsupportedError
from .._core.lazy import torch
from .base import Backend
from .visibility.vendor_variable import Visibility

_MODULES = "HABANA_VISIBLE_MODULES"
_ROOT = Path("/")


def _module_ids() -> list[int]:
    """The modules that this machine or container has been given."""
    found = []
    for path in _ROOT.glob("sys/class/accel/accel*/device/module_id"):
        if (_ROOT / "dev/accel" / path.parents[1].name).exists():
            with contextlib.suppress(OSError, ValueError):
                found.append(int(path.read_text()))
    return sorted(found)


class HpuBackend(Backend):
    name = "hpu"
    plugin = "habana_frameworks.torch"
    libraries_since = {"transformers": "4.50", "accelerate": "1.5"}  # noqa: RUF012
    visibility = Visibility(_MODULES)
    collectives = "hccl"
    profiler_activity = "HPU"
    profiler_times_operators = False
    compile_backend = "hpu_backend"
    out_of_memory_text = "Allocation failed for size"  # synapse_helpers/device_memory.cpp
    float64 = False
    real_indices = False
    lacks = "empty_cache set_per_process_memory_fraction"
    extras = """memory_summary can_device_access_peer utilization memory_usage
        set_sync_debug_mode get_sync_debug_mode"""

    _current = 0
    _claimed = False

    @classmethod
    def default_variables(cls) -> dict[str, str]:
        variables = super().default_variables()
        if cls.plugin not in sys.modules:
            # Lazy mode runs nothing until mark_step(), which CUDA programs never call.
            variables["PT_HPU_LAZY_MODE"] = "0"
        ids = _module_ids()
        if ids and ids != list(range(8)):  # the plugin's assumption
            variables[_MODULES] = ",".join(map(str, ids))
        return variables

    def claim(self, index: int | None) -> None:
        self.check_index(index)
        self.set_device(self._current if index is None else index)
        self._claimed = True

    def set_device(self, index: int) -> None:
        if index == self._current:
            return
        if self._claimed:
            raise UnsupportedError(
                "cudashim: a process can use only one Gaudi device, "
                f"and this one has cuda:{self._current}, not cuda:{index}. Start one process per "
                "device, with torchrun."
            )
        self.module.set_device(index)
        self._current = index

    def offers(self, name: str) -> bool:
        if name == "default_generators" and self.loaded:  # `torch.hpu` does not export it
            return hasattr(self.module, "random")
        return super().offers(name)

    def default_generators(self) -> tuple[torch.Generator, ...]:
        """The plugin's list has one generator, for whichever device this process takes."""
        return (self.module.random.default_generators[0],) * self.device_count()

    def current_device(self) -> int:
        return self._current

    def device(self, index: int | None) -> torch.device:
        return super().device(None if index is None else 0)

    def index_of(self, device: torch.device) -> int | None:
        return None if device.index is None else self._current

    @contextlib.contextmanager
    def on_device(self, index: int) -> Iterator[None]:
        yield  # the devices of a machine are alike, so questions go to this process's own
