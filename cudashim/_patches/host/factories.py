"""Factories mark what they make, so that a later transfer knows whether to copy it."""

from __future__ import annotations

import sys
from typing import Any

import torch

from ..._backends.cpu import generators, sides
from ..._core import views
from ..._core.hot_paths import Path
from ..._core.registry import Patch, Record
from ..._core.wrappers import (
    Args,
    Kwargs,
    wrap_for_legacy,
    wrap_unless_native,
)
from ..tensors import defaults, factories, pinning
from ..tensors.factories import Factory
from . import draws, on_host, variant
from .marking import is_tracing, settle

_MAY_SHARE_DATA = ("as_tensor", "asarray")


def _fast_path(factory: Factory) -> Path:
    """With no device named, a program's tensor is the host's, and torch's own needs no mark."""
    original, carefully = factory.original, factory.carefully
    verdicts, getframe = views.verdicts, sys._getframe
    is_random = factory.name in factories.RANDOM
    takes_sizes = factory.is_constructor and not factory.has_source and "sparse" not in factory.name

    def call(*args: Any, **kwargs: Any) -> Any:
        if kwargs and (
            kwargs.get("device") is not None or "pin_memory" in kwargs or "out" in kwargs
        ):
            return carefully(args, kwargs)
        try:
            is_legacy = verdicts[getframe(1).f_globals["__name__"]]
        except (KeyError, ValueError):
            return carefully(args, kwargs)
        if not (is_legacy or is_random):
            return original(*args, **kwargs)
        if is_legacy and takes_sizes:
            return sides.mark(original(*args, **kwargs), sides.HOST)
        return carefully(args, kwargs)

    return call


def _make(factory: Factory, args: Args, kwargs: Kwargs, for_gpu: bool) -> Any:
    source = args[0] if args else None
    side = _side_of_result(factory, args, kwargs, for_gpu)
    on_gpu = side not in (None, sides.HOST)
    if factory.name in factories.RANDOM and kwargs.get("generator") is None and not is_tracing():
        if for_gpu and not factory.has_source:
            kwargs["generator"] = generators.generator(side or 0)
        elif side != sides.HOST:
            draws.note_ungoverned(factory.patch.name)
    if factory.name in _MAY_SHARE_DATA and kwargs.get("copy") is None:
        return _as_tensor(factory, source, side, args, kwargs)
    try:
        result = factory.original(*args, **kwargs)
    except RuntimeError as error:
        if on_gpu and "DefaultCPUAllocator" in str(error) and "memory" in str(error):
            raise torch.OutOfMemoryError(str(error)) from None
        raise
    # A tensor made over existing memory, as by `x.new(storage)`, is wherever that memory is.
    return settle(result, side) if side is not None and sides.of(result) is None else result


def _side_of_result(factory: Factory, args: Args, kwargs: Kwargs, for_gpu: bool) -> int | None:
    device = kwargs.get("device")
    if for_gpu:
        return sides.meant_by(device)
    # The cpu that torch's own code passes on may have been read from any tensor.
    if device is sides.UNKNOWN or not views.frame_is_legacy(views.outside_caller()):
        return None
    if device is not None:
        return sides.HOST if str(device) == "cpu" else None
    if factory.name in _MAY_SHARE_DATA or "out" in kwargs:
        return None
    if factory.is_constructor and not factory.has_source:
        return None if "sparse" in factory.name else sides.HOST
    source = next(
        (value for value in (*args, *kwargs.values()) if isinstance(value, torch.Tensor)), None
    )
    if source is None:
        return sides.HOST
    return sides.of(source) if factory.has_source and factory.name != "new" else None


def _as_tensor(factory: Factory, source: Any, side: int | None, args: Args, kwargs: Kwargs) -> Any:
    """These return their input, or share its memory, only if it is on the right side already."""
    is_tensor = isinstance(source, torch.Tensor)
    if side is None or (side == sides.HOST and not is_tensor):
        return factory.original(*args, **kwargs)
    if is_tensor and sides.of(source) == side:
        result = factory.original(*args, **kwargs)
        return result if sides.of(result) == side else settle(result, side)
    if factory.name == "asarray":
        return settle(factory.original(*args, **{**kwargs, "copy": True}), side)
    result = factory.original(*args, **kwargs)
    return settle(result if isinstance(source, (list, tuple)) else result.clone(), side)


def _mark_pinned(tensor: torch.Tensor) -> torch.Tensor:
    return sides.mark(pinning.mark_pinned.default(tensor), sides.HOST)


def _from_numpy(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
    return sides.mark(wrapped(*args, **kwargs), sides.HOST)


def _next_batch(wrapped: Any, iterator: Any, args: Args, kwargs: Kwargs) -> Any:
    """A batch is computed, but on the host."""
    batch = wrapped(*args, **kwargs)
    parts = batch.values() if type(batch) is dict else batch
    for part in parts if type(batch) in (dict, list, tuple) else [batch]:
        if isinstance(part, torch.Tensor) and sides.of(part) is None:
            sides.mark(part, sides.HOST)
    return batch


_LOADER = "torch.utils.data.dataloader:_BaseDataLoaderIter"
PATCHES: list[Record] = [
    variant(factories.fast_path, _fast_path),
    variant(factories.make, _make),
    variant(defaults.renaming_is_enough, lambda: False),
    variant(pinning.mark_pinned, _mark_pinned),
    Patch("torch:from_numpy", wrap_for_legacy(_from_numpy), only_if=on_host),
    Patch(f"{_LOADER}.__next__", wrap_unless_native(_next_batch), only_if=on_host),
]
