"""What the host device, behind `cpu` and `sim`, needs from the layers above it."""

from __future__ import annotations

from types import ModuleType

from ..._core import state
from ..._core.registry import Hook, Record


def _equip(torch: ModuleType) -> None:
    from ..._ops import host_device

    backend = state.bound()
    host_device.equip(backend.device_type, backend.collectives)


PATCHES: list[Record] = [Hook("torch", _equip, only_if=lambda backend: backend.uses_host_memory)]
