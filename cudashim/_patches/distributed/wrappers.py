"""The devices that DeviceMesh, DistributedDataParallel and FSDP take and report."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch.distributed as dist

from ..._core import devices, ledger, views
from ..._core.registry import Patch, Record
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

if TYPE_CHECKING:
    import torch


def _ddp_init(
    wrapped: Callable[..., Any], model: torch.nn.Module, args: Args, kwargs: Kwargs
) -> None:
    """For backends whose real devices do not carry CUDA's indices."""
    named = argument(args, kwargs, 1, "device_ids")
    real = [devices.translate(device) for device in named] if named else None
    args, kwargs = with_argument(args, kwargs, 1, "device_ids", real)
    args, kwargs = with_argument(args, kwargs, 2, "output_device", None)
    wrapped(*args, **kwargs)


def _check_comm_hook(
    wrapped: Callable[..., Any], model: torch.nn.Module, args: Args, kwargs: Kwargs
) -> None:
    """torch knows its bfloat16 hooks by name, and allows them only with NCCL or XCCL."""
    hook = argument(args, kwargs, 0, "hook")
    if getattr(hook, "__name__", "").startswith("bf16_compress"):
        hook = functools.wraps(hook)(functools.partial(hook))
        hook.__name__ = "compress_hook"
    wrapped(hook)


def _wait(wrapped: Callable[..., Any], work: Any, args: Args, kwargs: Kwargs) -> Any:
    """A collective that went through the host has finished, and its handle refuses a timeout."""
    over_gloo = "cudashim._ops.collectives.staged" in sys.modules
    if over_gloo and (args or kwargs) and work.is_completed():
        return wrapped()
    return wrapped(*args, **kwargs)


def _with_device_type(attributes: Kwargs, convert: Callable[[str], str]) -> Kwargs:
    name = "_device_type" if "_device_type" in attributes else "device_type"
    # The cached hash covers the device type.
    return {**attributes, name: convert(attributes[name]), "_hash": None}


def _mesh_getstate(original: Any, patch: Patch) -> Any:
    """A DTensor is saved with its mesh."""

    def __getstate__(mesh: Any) -> Kwargs:
        attributes: Kwargs = vars(mesh) if original is ledger.MISSING else original(mesh)
        if not views.redirecting():
            return attributes
        return _with_device_type(attributes, devices.show_type)

    return __getstate__


def _mesh_setstate(original: Any, patch: Patch) -> Any:
    def __setstate__(mesh: Any, attributes: Kwargs) -> None:
        if views.redirecting():
            attributes = _with_device_type(attributes, devices.rename_type)
        if original is ledger.MISSING:
            vars(mesh).update(attributes)
        else:
            original(mesh, attributes)

    return __setstate__


_mesh_getstate.adds_attribute = _mesh_setstate.adds_attribute = True  # type: ignore[attr-defined]

_MESH = "torch.distributed.device_mesh"
DDP = "torch.nn.parallel.distributed:DistributedDataParallel"
FSDP = "torch.distributed.fsdp.fully_sharded_data_parallel:FullyShardedDataParallel"
_RENAMING = converting("device_type", devices.rename_type)
PATCHES: list[Record] = [
    Patch(f"{_MESH}:init_device_mesh", _RENAMING, aliases=("torch.distributed",)),
    Patch(f"{_MESH}:DeviceMesh.__init__", _RENAMING),
    Patch(f"{_MESH}:DeviceMesh.device_type", shown_property(devices.show_type)),
    Patch(f"{_MESH}:DeviceMesh.__getstate__", _mesh_getstate),
    Patch(f"{_MESH}:DeviceMesh.__setstate__", _mesh_setstate),
    Patch("torch.distributed:Work.wait", wrap_unless_native(_wait)),
    Patch(f"{DDP}._check_comm_hook", wrap_unless_native(_check_comm_hook)),
    Patch(f"{DDP}.device", shown_property(devices.show)),
    Patch(f"{DDP}.__init__", wrap_unless_native(_ddp_init), only_if=hides_indices),
    Patch(f"{FSDP}.__init__", converting("device_id", devices.translate)),
]
if not dist.is_available():
    PATCHES = []
