"""Arguments that only tune a copy, and that some backends refuse or mishandle."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch

from ..._core import hot_paths, state, usage, views
from ..._core.registry import DIRECT, Patch, Record, Support, emulated, ignored
from ..._core.wrappers import Args, Kwargs, Wrapper
from . import placement, reads

if TYPE_CHECKING:
    from ..._backends.base import Backend

# The order of a layout's dimensions in memory.
LAYOUTS = {torch.channels_last: (0, 2, 3, 1), torch.channels_last_3d: (0, 2, 3, 4, 1)}
_NO_LAYOUT = emulated(
    "the device computes in its usual layout; only a tensor that is converted gets the strides"
)
_BLOCKING = ignored("an asynchronous copy may outlive its source here, so the copy is waited for")


def refused_layout(options: Kwargs, *places: Any) -> torch.memory_format | None:
    """The layout that is asked for, if the backend lacks it and one of the places is its own."""
    backend, layout = state.backend, options.get("memory_format")
    if backend is None or backend.has_channels_last or layout not in LAYOUTS:
        return None
    if not any(map(placement.names_backend, places)):
        return None
    usage.note("torch.channels_last", _NO_LAYOUT)
    return layout


def without_layout(options: Kwargs) -> Kwargs:
    return {name: value for name, value in options.items() if name != "memory_format"}


def with_strides(tensor: torch.Tensor, layout: torch.memory_format) -> torch.Tensor:
    """Programs check for the layout, and take views that need it."""
    if tensor.is_contiguous(memory_format=layout):
        return tensor
    order = LAYOUTS[layout]
    if tensor.dim() != len(order):
        raise RuntimeError(f"required rank {len(order)} tensor to use {str(layout)[6:]} format")
    return tensor.permute(order).contiguous().movedim(-1, 1)


def blocking(flags: Args, options: Kwargs) -> tuple[Args, Kwargs]:
    """A copy's arguments from `non_blocking` on, with that switched off where it is unsafe."""
    backend = state.backend
    if backend is None or backend.has_safe_async_copies:
        return flags, options
    if (flags[0] if flags else options.get("non_blocking")) is not True:
        return flags, options
    usage.note("non_blocking=True", _BLOCKING)
    if flags:
        return (False, *flags[1:]), options
    return flags, {**options, "non_blocking": False}


def _wrap_contiguous(original: Any, patch: Patch) -> Wrapper:
    def contiguous(self: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if not (args or kwargs):
            return original(self)
        if views.redirecting() and (layout := refused_layout(kwargs, reads.real_device(self))):
            return with_strides(self, layout)
        return original(self, *args, **kwargs)

    return hot_paths.wrap(original, patch, lambda: contiguous)


def _wrap_copy(original: Any, patch: Patch) -> Wrapper:
    def copy_(self: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and not kwargs:
            return original(self, *args)
        flags = args[1:]
        if views.redirecting():
            flags, kwargs = blocking(flags, kwargs)
        return original(self, *args[:1], *flags, **kwargs)

    return hot_paths.wrap(original, patch, lambda: copy_)


def _layout_support(backend: Backend) -> Support:
    return DIRECT if backend.has_channels_last else _NO_LAYOUT


PATCHES: list[Record] = [
    Patch("torch:channels_last", support=_layout_support),
    Patch("torch:channels_last_3d", support=_layout_support),
    Patch(
        "torch:Tensor.contiguous",
        _wrap_contiguous,
        only_if=lambda backend: not backend.has_channels_last,
    ),
    Patch(
        "torch:Tensor.copy_", _wrap_copy, only_if=lambda backend: not backend.has_safe_async_copies
    ),
]
