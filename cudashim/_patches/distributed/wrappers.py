"""The devices that DeviceMesh, DistributedDataParallel and FSDP take and report."""

from __future__ import annotations

from typing import Any

import torch.distributed as dist

from ..._core import devices
from ..._core.registry import Patch, Record, Replaceable
from ..._core.wrappers import (
    Args,
    Kwargs,
    argument,
    converting,
    shown_property,
    with_argument,
    wrap_unless_native,
)
from .groups import hides_indices


@Replaceable
def ddp_devices(named: Any) -> Any:
    return [devices.translate(device) for device in named] if named else None


def _ddp_init(wrapped: Any, model: Any, args: Args, kwargs: Kwargs) -> None:
    """For backends whose real devices do not carry CUDA's indices."""
    real = ddp_devices(argument(args, kwargs, 1, "device_ids"))
    args, kwargs = with_argument(args, kwargs, 1, "device_ids", real)
    args, kwargs = with_argument(args, kwargs, 2, "output_device", None)
    wrapped(*args, **kwargs)


_MESH = "torch.distributed.device_mesh"
DDP = "torch.nn.parallel.distributed:DistributedDataParallel"
FSDP = "torch.distributed.fsdp.fully_sharded_data_parallel:FullyShardedDataParallel"
_RENAMING = converting("device_type", devices.rename_type)
PATCHES: list[Record] = [
    Patch(f"{_MESH}:init_device_mesh", _RENAMING, aliases=("torch.distributed",)),
    Patch(f"{_MESH}:DeviceMesh.__init__", _RENAMING),
    Patch(f"{_MESH}:DeviceMesh.device_type", shown_property(devices.show_type)),
    Patch(f"{DDP}.device", shown_property(devices.show)),
    Patch(f"{DDP}.__init__", wrap_unless_native(_ddp_init), only_if=hides_indices),
    Patch(f"{FSDP}.__init__", converting("device_id", devices.translate)),
]
if not dist.is_available():
    PATCHES = []
