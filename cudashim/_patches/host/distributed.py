"""gloo in place of nccl, under wrappers that take host tensors for a job with no GPU."""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist

from ..._backends.cpu import sides
from ..._core.registry import Patch, Record
from ..._core.wrappers import (
    Args,
    Kwargs,
    argument,
    converting,
    wrap_for_legacy,
    wrap_unless_native,
)
from ..distributed import wrappers
from . import on_host, variant


def _default_backend_for(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
    device = argument(args, kwargs, 0, "device")
    return "nccl" if sides.is_device_side(device) else wrapped(*args, **kwargs)


def _flattening(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
    from ..._core.staged_collectives import as_gloo_wants  # needs a torch with c10d

    options = {name: as_gloo_wants(value) for name, value in kwargs.items()}
    return wrapped(*map(as_gloo_wants, args), **options)


def _fsdp_device(device: Any) -> Any:
    """Given no device, FSDP would look for an accelerator."""
    return torch.device("cpu") if device is None else device


def _collective(name: str, around: Any) -> Patch:
    target = f"torch.distributed.distributed_c10d:{name}"
    return Patch(
        target,
        wrap_for_legacy(around),
        aliases=("torch.distributed",),
        only_if=on_host,
        optional=True,
    )


_BY_SIZE = "all_gather_into_tensor reduce_scatter_tensor all_gather_single reduce_scatter_single"
PATCHES: list[Record] = [
    variant(wrappers.ddp_devices, lambda named: None),
    _collective("get_default_backend_for_device", _default_backend_for),
    *(_collective(name, _flattening) for name in _BY_SIZE.split()),
    Patch(
        f"{wrappers.DDP}._passing_sync_batchnorm_handle",
        wrap_unless_native(lambda *call: None),
        only_if=on_host,
    ),
    Patch(f"{wrappers.FSDP}.__init__", converting("device_id", _fsdp_device), only_if=on_host),
]
if not dist.is_available():
    PATCHES = []
