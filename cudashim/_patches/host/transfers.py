"""Transfers copy: one returns its input only when that is known to be on the target side."""

from __future__ import annotations

import functools
import sys
from typing import Any

import torch

from ..._backends.cpu import sides
from ..._core import devices, state, views
from ..._core.hot_paths import Path
from ..._core.registry import Patch, Record
from ..._core.wrappers import (
    Args,
    Kwargs,
    argument,
    wrap_for_legacy,
    wrap_unless_native,
)
from ..tensors import legacy_types, serialization, storages, transfers
from ..tensors.transfers import NOTHING, Request, plain_to
from . import lost_writes, on_host, variant
from .marking import settle

_ON_BEHALF = "torch.nn.modules.module"  # it only passes a request on
_callers_that_stay_put: set[object] = set()  # their moves between host tensors are no transfers
state.on_reset(_callers_that_stay_put.clear)


def _asked_by_program() -> bool:
    """torch's own `.to(x.device)` is no transfer, but what Module.to passes on is."""
    frame = views.outside_caller()
    if frame is not None and frame.f_code.co_name == "__torch_function__":
        return False  # the same call again, on its way through a subclass or a mode
    module = frame and frame.f_globals.get("__name__")
    if views.frame_is_legacy(frame) or module == _ON_BEHALF:
        return True
    if views.verdicts.get(module) is False:
        _callers_that_stay_put.add(module)
    return False


def _copy_across(to: Any, tensor: torch.Tensor, side: int | None, request: Request) -> Any:
    _, dtype, flags, options = request
    origin = sides.of(tensor)
    # Had the tensor been on that side, would CUDA have returned it as it is?
    may_be_there = (
        origin is None
        and side not in (None, sides.HOST)
        and not argument(flags, options, 1, "copy")
    )
    if side is None or origin != side:
        if len(flags) > 1:
            flags = (flags[0], True, *flags[2:])
        else:
            options = {**options, "copy": True}
    result = to("cpu", dtype, *flags, **options)
    if result is tensor:
        return result
    settle(result, side)
    if may_be_there and result.dtype is tensor.dtype:
        lost_writes.watch(tensor, result)
    return result


def _move(patch: Patch, to: Any, tensor: torch.Tensor, request: Request) -> Any:
    device = request.device
    if sides.is_device_side(device) or (str(device) == "cpu" and _asked_by_program()):
        return _copy_across(to, tensor, sides.meant_by(device), request)
    return None


def _fast_to(original: Any, carefully: Path) -> Path:
    """Casts, and torch's own moves from the host to the host, go straight through."""
    routes, getframe, stays_put = devices.routes, sys._getframe, _callers_that_stay_put

    def to(self: torch.Tensor, first: Any = NOTHING, /, *args: Any, **kwargs: Any) -> Any:
        if type(first) is torch.dtype:
            return original(self, first, *args, **kwargs)
        try:
            target = routes[type(first)][first]
            caller = getframe(1).f_globals.get("__name__")
        except (KeyError, ValueError):
            return carefully(self, first, *args, **kwargs)
        if target is None and caller in stays_put and id(first) not in sides.DEVICE_IDS:
            return original(self, first, *args, **kwargs)
        if target is None or args or views.open_blocks:
            return carefully(self, first, *args, **kwargs)
        request = Request(target, kwargs.pop("dtype", None), (), kwargs)
        return _copy_across(
            functools.partial(original, self), self, sides.meant_by(target), request
        )

    return to


def _cpu(wrapped: Any, tensor: torch.Tensor, args: Args, kwargs: Kwargs) -> Any:
    if args or not _asked_by_program():
        return wrapped(*args, **kwargs)
    return _copy_across(plain_to(tensor), tensor, sides.HOST, Request("cpu", None, (), kwargs))


def _type_as(wrapped: Any, tensor: torch.Tensor, args: Args, kwargs: Kwargs) -> Any:
    other = argument(args, kwargs, 0, "other")
    if not isinstance(other, torch.Tensor) or not other.is_cpu or not _asked_by_program():
        return wrapped(*args, **kwargs)
    return _copy_across(
        plain_to(tensor), tensor, sides.of(other), Request("cpu", other.dtype, (), {})
    )


def _type(wrapped: Any, tensor: torch.Tensor, args: Args, kwargs: Kwargs) -> Any:
    """`x.type(torch.FloatTensor)` is a download."""
    result, wanted = wrapped(*args, **kwargs), argument(args, kwargs, 0, "dtype")
    if result is not tensor or isinstance(wanted, torch.dtype) or sides.of(tensor) == sides.HOST:
        return result
    return result if legacy_types.gpu_dtype(wanted) else sides.mark(result.clone(), sides.HOST)


def _move_storage(storage: Any, device: Any, non_blocking: bool = False) -> Any:
    side = sides.meant_by(device)
    if side is not None and sides.of_storage(storage) == side:
        return storage
    copy = storage.clone()
    sides.mark_storage(copy, side)
    return copy


def _storage_cpu(wrapped: Any, storage: Any, args: Args, kwargs: Kwargs) -> Any:
    if isinstance(storage, torch.TypedStorage):
        return storage._new_wrapped_storage(
            _move_storage(storage._untyped_storage, torch.device("cpu"))
        )
    return _move_storage(storage, torch.device("cpu"))


def _place_loaded(storage: Any, device: torch.device) -> Any:
    sides.mark_storage(storage, sides.meant_by(device))  # just read, so it needs no copy
    return storage


PATCHES: list[Record] = [
    variant(transfers.fast_to, _fast_to),
    variant(transfers.move_specially, _move),
    variant(storages.move, _move_storage),
    variant(serialization.place_loaded, _place_loaded),
    Patch("torch:Tensor.cpu", wrap_unless_native(_cpu), only_if=on_host),
    Patch("torch:Tensor.type_as", wrap_unless_native(_type_as), only_if=on_host),
    Patch("torch:Tensor.type", wrap_for_legacy(_type), only_if=on_host),
    Patch("torch:UntypedStorage.cpu", wrap_for_legacy(_storage_cpu), only_if=on_host),
    Patch("torch:TypedStorage.cpu", wrap_for_legacy(_storage_cpu), only_if=on_host),
]
