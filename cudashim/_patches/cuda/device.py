"""Which devices there are, and which one is current."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from ..._core import devices, state, usage
from ..._core.registry import Patch, Record, if_offered, nominal
from ..._core.wrappers import (
    Args,
    Kwargs,
    argument,
    replace_for_legacy,
    wrap_always,
    wrap_unless_native,
)
from ..records import PublicNames
from ..tensors import legacy_types

if TYPE_CHECKING:
    from torch.types import Device

PATCHES: list[Record] = []
cuda = PublicNames(PATCHES, "torch.cuda")


@cuda.function(constant=True)
def is_available() -> bool:
    return state.bound().device_count() > 0


@cuda.function(constant=True)
def device_count() -> int:
    return state.bound().count_without_starting()


@cuda.function(constant=True)
def current_device() -> int:
    return devices.existing_index()


@cuda.function()
def set_device(device: Device) -> None:
    index = devices.index_of(device, optional=False)
    if index >= 0:
        state.bound().check_index(index)
        state.bound().set_device(index)


@cuda.function()
def init() -> None:
    backend = state.bound()
    backend.check_index(None)
    getattr(backend.module, "init", getattr(backend.module, "_lazy_init", bool))()


@cuda.function(constant=True)
def is_initialized() -> bool:
    return state.backend is not None and state.backend.is_initialized()


@cuda.function()
def synchronize(device: Device = None) -> None:
    state.bound().synchronize(devices.existing_index(device))


@cuda.function(if_offered("can_device_access_peer", nominal("answered False")), constant=True)
def can_device_access_peer(device: Device, peer_device: Any) -> bool:
    backend, indices = (
        state.bound(),
        (devices.existing_index(device), devices.existing_index(peer_device)),
    )
    return backend.offers("can_device_access_peer") and bool(
        backend.module.can_device_access_peer(*indices)
    )


def _context_init(wrapped: Callable[..., Any], context: Any, args: Args, kwargs: Kwargs) -> None:
    device = argument(args, kwargs, 0, "device")
    wrapped(device if isinstance(device, int) else devices.index_of(device))
    context._on_backend = True


def _device_of_init(wrapped: Callable[..., Any], context: Any, args: Args, kwargs: Kwargs) -> None:
    held = argument(args, kwargs, 0, "obj")
    if isinstance(held, torch.Tensor):
        on_gpu, device = legacy_types.is_on_gpu(held), legacy_types.device_of(held)
    else:
        on_gpu, device = devices.show(held.device).type == "cuda", held.device
    torch.cuda.device.__init__(context, device if on_gpu else -1)


def _context_enter(wrapped: Callable[..., Any], context: Any, args: Args, kwargs: Kwargs) -> Any:
    if not getattr(context, "_on_backend", False):
        return wrapped(*args, **kwargs)
    if context.idx >= 0:
        usage.account(_DEVICE_CONTEXT)
        context.prev_idx = current_device()
        set_device(context.idx)
    return None


def _context_exit(wrapped: Callable[..., Any], context: Any, args: Args, kwargs: Kwargs) -> Any:
    if not getattr(context, "_on_backend", False):
        return wrapped(*args, **kwargs)
    if context.idx >= 0 and state.patched:
        set_device(context.prev_idx)
    return False


_DEVICE_CONTEXT = Patch("torch.cuda:device")
cuda.add("device_of", None)
PATCHES += [
    _DEVICE_CONTEXT,
    Patch("torch.cuda:device.__init__", wrap_unless_native(_context_init)),
    Patch("torch.cuda:device.__enter__", wrap_always(_context_enter)),
    Patch("torch.cuda:device.__exit__", wrap_always(_context_exit)),
    Patch("torch.cuda:device_of.__init__", wrap_unless_native(_device_of_init)),
    Patch("torch.cuda:_lazy_init", replace_for_legacy(init)),
    # Private, but copied code for parallel layers imports it.
    Patch(
        "torch._utils:_get_all_device_indices",
        replace_for_legacy(lambda: list(range(device_count()))),
    ),
]
