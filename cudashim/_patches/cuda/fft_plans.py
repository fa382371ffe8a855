"""cuFFT's plan cache, which programs clear or shrink to save memory."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..._core import devices, state
from ..._core.registry import Patch, Record, ignored
from ..._core.wrappers import value_for_legacy

if TYPE_CHECKING:
    from torch.types import Device


class _Cache:
    size, max_size = 0, 4096

    def clear(self) -> None:
        """It holds nothing."""


_caches: dict[int, _Cache] = {}
state.on_uninstall(_caches.clear)


class _Caches:
    """Indexed by device. Used as it is, it stands for the current device's."""

    def __getitem__(self, device: Device) -> _Cache:
        return _caches.setdefault(devices.existing_index(device), _Cache())

    def __getattr__(self, name: str) -> Any:
        return getattr(self[None], name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self[None], name, value)


PATCHES: list[Record] = [
    Patch(
        "torch.backends.cuda:cufft_plan_cache",
        value_for_legacy(_Caches),
        ignored("the backend keeps its own FFT plans"),
    )
]
