"""What the host device, behind `cpu` and `sim`, needs from the layers above it."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

import torch

from ..._backends.host import CpuBackend
from ..._core import state
from ..._core.registry import Hook, Patch, Record
from ..._core.wrappers import Args, Kwargs, wrap_always

if TYPE_CHECKING:
    from ..._backends.base import Backend


def _equip(module: ModuleType) -> None:
    from ..._ops import host_device

    backend = state.bound()
    host_device.equip(backend.device_type, backend.collectives)


def _backward_in_this_thread(
    wrapped: Callable[..., Any], instance: None, args: Args, kwargs: Kwargs
) -> Any:
    """Run a backward pass on the calling thread, as torch does for host tensors.

    A thread of the device's own would start a second team of OpenMP threads, to compete for the
    same cores. It may also not exist: autograd counts devices once, perhaps before this one loads.
    """
    with torch.autograd.set_multithreading_enabled(False):
        return wrapped(*args, **kwargs)


def _needs_no_threads(backend: Backend) -> bool:
    """With several devices, one's backward pass may wait for another's."""
    return isinstance(backend, CpuBackend) and backend.shape[0] == 1


PATCHES: list[Record] = [
    Hook("torch", _equip, only_if=lambda backend: backend.uses_host_memory),
    Patch(
        "torch.autograd.graph:_engine_run_backward",
        wrap_always(_backward_in_this_thread),
        aliases=("torch.autograd",),
        only_if=_needs_no_threads,
    ),
]
