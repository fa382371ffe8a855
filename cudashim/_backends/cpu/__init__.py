"""The CPU, standing in for a GPU. Tensors report `cpu`, but transfers still copy."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ..._core import state
from ..._core.lazy import torch
from ..base import Backend

if TYPE_CHECKING:
    from ..._core.registry import Support


class CpuBackend(Backend):
    name = "cpu"
    on_host = True
    has_own_module = real_indices = has_sync_batch_norm = follows_torch_seed = False
    served_by_inductor = True
    collectives = "gloo"
    float64 = True
    pins_memory = lazy_tensors = False
    lacks = (
        "Stream Event default_stream empty_cache set_per_process_memory_fraction "
        "reset_accumulated_memory_stats"
    )

    _claimed = False

    @property
    def caveats(self) -> Mapping[str, Support]:  # type: ignore[override]
        from .caveats import CAVEATS  # records are slow to import, and install() does without them

        return CAVEATS

    def load(self) -> None:
        from . import generators, sides

        super().load()
        self._sides, self._random = sides, generators

    def describe(self) -> str:
        return "the CPU"

    def offers(self, name: str) -> bool:
        return self.declares(name)  # the answers are this class's, not torch.cpu's

    @property
    def started(self) -> bool:
        return self._count is not None

    def real_count(self) -> int:
        return state.settings.devices or 1

    def claim(self, index: int | None) -> None:
        self.check_index(index)
        if not self._claimed:
            self._claimed = True
            self._sides.mark_all_as_host()

    def device(self, index: int | None) -> torch.device:
        return self._sides.CURRENT_DEVICE if index is None else self._sides.DEVICES[index]

    def index_of(self, device: torch.device) -> int | None:
        return self._sides.INDEX_BY_ID.get(id(device))

    def is_cuda_alias(self, device: Any) -> bool:
        return id(device) in self._sides.DEVICE_IDS

    def current_device(self) -> int:
        return self._sides.current.index

    def set_device(self, index: int) -> None:
        self._sides.current.index = index

    def synchronize(self, index: int) -> None:
        """CPU operators have finished when they return."""

    def properties(self, index: int) -> dict[str, Any]:
        total = self.mem_get_info(index)[1]
        return {"name": "CPU", "total_memory": total, "multi_processor_count": os.cpu_count() or 1}

    def memory_stats(self, index: int) -> dict[str, int]:
        figures = {"current": self._sides.allocated[index], "peak": self._sides.peak[index]}
        return {
            f"{kind}_bytes.all.{k}": v
            for kind in ("allocated", "reserved")
            for k, v in figures.items()
        }

    def mem_get_info(self, index: int) -> tuple[int, int]:
        if limit := state.settings.device_memory:
            return max(0, limit - self._sides.allocated[index]), limit
        return _host_memory()

    def reset_peaks(self, index: int) -> None:
        self._sides.peak[index] = self._sides.allocated[index]

    def default_generators(self) -> tuple[Any, ...]:
        return tuple(self._random.generator(index) for index in range(self.device_count()))

    def manual_seed(self, seed: int, every_device: bool) -> None:
        if every_device:
            self._random.seed_all(seed)
        else:
            self._random.generator(self.current_device()).manual_seed(seed)

    def get_rng_state(self, index: int) -> torch.Tensor:
        return self._random.generator(index).get_state()

    def set_rng_state(self, new_state: torch.Tensor, index: int) -> None:
        self._random.generator(index).set_state(new_state)


def _host_memory() -> tuple[int, int]:
    """Available and total bytes.

    Where the system does not say what is available, all of it counts.
    """
    if os.name == "nt":
        import ctypes

        status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX, whose first field is its own size
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)  # type: ignore[attr-defined]
        return status[2], status[1]
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    try:
        with open("/proc/meminfo") as lines:
            return next(
                (int(line.split()[1]) * 1024 for line in lines if "MemAvailable" in line), total
            ), total
    except OSError:
        return total, total
