"""Arguments that only tune a copy, and that some backends refuse or mishandle."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch

from ..._core import hot_paths, state, usage, views
from ..._core.registry import DIRECT, Patch, Record, Support, ignored
from ..._core.wrappers import Args, Kwargs, Wrapper
from . import placement, reads

if TYPE_CHECKING:
    from ..._backends.base import Backend

_LAYOUTS = (torch.channels_last, torch.channels_last_3d)
_NO_LAYOUT = ignored("the device has no channels-last layout, so the usual one is kept")
_BLOCKING = ignored("an asynchronous copy may outlive its source here, so the copy is waited for")


def without_layout(options: Kwargs, *places: Any) -> Kwargs:
    """`options`, less a layout that the backend lacks, if one of the (real) devices is its own."""
    backend = state.backend
    if backend is None or backend.has_channels_last:
        return options
    if options.get("memory_format") not in _LAYOUTS:
        return options
    if not any(map(placement.names_backend, places)):
        return options
    usage.note("torch.channels_last", _NO_LAYOUT)
    return {name: value for name, value in options.items() if name != "memory_format"}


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
        if views.redirecting():
            kwargs = without_layout(kwargs, reads.real_device(self))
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
