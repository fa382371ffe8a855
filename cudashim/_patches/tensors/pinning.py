"""Pinned memory. Where the backend has none, it is an ordinary copy that says it is pinned."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from ..._core import devices, private, state, storage_notes, usage
from ..._core.registry import DIRECT, Patch, Record, Support, emulated
from ..._core.wrappers import Args, Kwargs, argument, wrap_always, wrap_unless_native

if TYPE_CHECKING:
    from ..._backends.base import Backend

# Before 2.7, torch pins for CUDA unless it is told the device.
_NEEDS_DEVICE = torch.__version__ < "2.7"


def _support(backend: Backend) -> Support:
    return DIRECT if backend.can_pin() else emulated("ordinary host memory")


def is_emulated() -> bool:
    return not state.bound().can_pin()


def mark_pinned(tensor: torch.Tensor) -> torch.Tensor:
    if (storage := storage_notes.storage_of(tensor)) is not None:
        storage_notes.attach(storage, "_cudashim_pinned", True)
    return tensor


def _is_marked(tensor: torch.Tensor) -> bool:
    return getattr(storage_notes.storage_of(tensor), "_cudashim_pinned", False)


def _without_cuda(wrapped: Callable[..., Any], args: Args, kwargs: Kwargs) -> Any:
    device = argument(args, kwargs, 0, "device")
    return wrapped() if devices.as_cuda(device) is not None else wrapped(*args, **kwargs)


def _pin_memory(
    wrapped: Callable[..., Any], tensor: torch.Tensor, args: Args, kwargs: Kwargs
) -> Any:
    usage.account(_PIN)
    if not is_emulated():
        return _without_cuda(wrapped, args, kwargs)
    if not tensor.is_cpu:
        raise RuntimeError(f"cannot pin '{tensor.type()}' only dense CPU tensors can be pinned")
    return tensor if _is_marked(tensor) else mark_pinned(tensor.clone())


def _is_pinned(
    wrapped: Callable[..., Any], tensor: torch.Tensor, args: Args, kwargs: Kwargs
) -> bool:
    if state.backend is not None and state.backend.pins_memory is False:
        return _is_marked(tensor)
    return bool(_without_cuda(wrapped, args, kwargs))


def _iterator_init(wrapped: Callable[..., Any], iterator: Any, args: Args, kwargs: Kwargs) -> None:
    loader = argument(args, kwargs, 0, "loader")
    # Where torch would warn and not pin, or pin for CUDA, batches are pinned on delivery.
    if not (
        loader.pin_memory and state.bound().device_count() and (is_emulated() or _NEEDS_DEVICE)
    ):
        return wrapped(*args, **kwargs)  # type: ignore[no-any-return]
    asked = loader.pin_memory, loader.pin_memory_device
    loader.pin_memory, loader.pin_memory_device = False, ""
    try:
        wrapped(*args, **kwargs)
    finally:
        loader.pin_memory, loader.pin_memory_device = asked
    iterator._pins_on_delivery = True


def _iterator_next(wrapped: Callable[..., Any], iterator: Any, args: Args, kwargs: Kwargs) -> Any:
    batch = wrapped(*args, **kwargs)
    if state.patched and getattr(iterator, "_pins_on_delivery", False):
        return private.pin_memory(batch)
    return batch


_PIN = Patch("torch:Tensor.pin_memory", wrap_unless_native(_pin_memory), _support)
PATCHES: list[Record] = [
    _PIN,
    Patch("torch:Tensor.is_pinned", wrap_unless_native(_is_pinned), _support),
    Patch(
        "torch.utils.data.dataloader:_BaseDataLoaderIter.__init__",
        wrap_unless_native(_iterator_init),
    ),
    Patch("torch.utils.data.dataloader:_BaseDataLoaderIter.__next__", wrap_always(_iterator_next)),
]
