"""The profiler's CUDA activity, and NVTX ranges."""

from __future__ import annotations

import contextlib
import itertools
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch

from ..._backends.base import below_torch
from ..._core import private, state, usage
from ..._core.registry import (
    DIRECT,
    Patch,
    Record,
    Support,
    degraded,
    emulated,
    ignored,
)
from ..._core.wrappers import (
    Args,
    Kwargs,
    argument,
    replace_for_legacy,
    with_argument,
    wrap_for_legacy,
    wrap_unless_native,
)
from ..records import PublicNames

if TYPE_CHECKING:
    from ..._backends.base import Backend

PATCHES: list[Record] = []
nvtx = PublicNames(PATCHES, "torch.cuda.nvtx")


def _activity(backend: Backend, kinds: Any = private.ProfilerActivity) -> Any:
    return getattr(kinds, backend.profiler_activity or "", None)


def _is_traced(backend: Backend) -> bool:
    return _activity(backend, torch.profiler.ProfilerActivity) is not None


def _profiling(backend: Backend) -> Support:
    if backend.uses_host_memory:
        return emulated("the device's work is done within each call, so its time is the host's")
    if not backend.profiler_activity or (backend.loaded and not _is_traced(backend)):
        return degraded("torch's profiler cannot trace this device, so only host time is recorded")
    if not backend.profiler_times_operators:
        return degraded("tables have only host time; the device's work is in the exported trace")
    return DIRECT


def profile_init(wrapped: Any, profile: Any, args: Args, kwargs: Kwargs) -> None:
    """Activities go by name, since a plugin may replace the whole enumeration."""
    asked = kwargs.get("activities")
    activities = asked if asked is None else list(asked)
    others = [kind for kind in activities or () if getattr(kind, "name", None) != "CUDA"]
    if kwargs.get("use_cuda") or len(others) < len(activities or ()):
        usage.account(_PROFILE)
        kinds = type(activities[0]) if activities else torch.profiler.ProfilerActivity
        device = _activity(state.bound(), kinds)
        activities = others if activities else [kinds.CPU]
        added = kinds.CPU if device is None else device
        activities += [added] * (added not in activities)
    kwargs = {key: value for key, value in kwargs.items() if key != "use_cuda"}
    wrapped(*args, **{**kwargs, "activities": activities})


def _times_operators(backend: Backend) -> bool:
    return backend.profiler_times_operators and _is_traced(backend)


def _autograd_profile_init(wrapped: Any, profile: Any, args: Args, kwargs: Kwargs) -> None:
    if kwargs.get("use_cuda") or kwargs.get("use_device") == "cuda":
        usage.account(_PROFILE)
        backend = state.bound()
        kwargs = {key: value for key, value in kwargs.items() if key != "use_cuda"}
        kwargs["use_device"] = backend.device_type if _times_operators(backend) else None
    wrapped(*args, **kwargs)


def _table(wrapped: Any, events: Any, args: Args, kwargs: Kwargs) -> Any:
    """With no device times, sorting by them would put the rows in no order."""
    key = argument(args, kwargs, 0, "sort_by")
    if isinstance(key, str) and "cuda" in key:
        traced = _times_operators(state.bound())
        args, kwargs = with_argument(
            args, kwargs, 0, "sort_by", key.replace("cuda", "device" if traced else "cpu")
        )
    return wrapped(*args, **kwargs)


def _supported_activities(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> set[Any]:
    return {*wrapped(), torch.profiler.ProfilerActivity.CUDA} - {_activity(state.bound())}


def _markers(backend: Backend) -> Support:
    return DIRECT if backend.has_markers() else ignored("the backend has no range markers")


def _mark(name: str, *args: Any) -> Any:
    backend = state.bound()
    function = below_torch(f"{backend.markers}.{name}") if backend.has_markers() else None
    return function(*args) if function else None


class _Depth(threading.local):
    value = 0


_depth = _Depth()
_range_ids = itertools.count(1)


@nvtx.function(_markers)
def range_push(msg: str) -> int:
    _mark("range_push", msg)
    _depth.value += 1
    return _depth.value - 1


@nvtx.function(_markers)
def range_pop() -> int:
    if _depth.value == 0:
        return -1
    _mark("range_pop")
    _depth.value -= 1
    return _depth.value


@nvtx.function(_markers)
def range_start(msg: str) -> int:
    range_id = _mark("range_start", msg)
    return next(_range_ids) if range_id is None else int(range_id)


@nvtx.function(_markers)
def range_end(range_id: int) -> None:
    _mark("range_end", range_id)


@nvtx.function(_markers)
def mark(msg: str) -> None:
    _mark("mark", msg)


@contextlib.contextmanager
def _range(msg: str, *args: Any, **kwargs: Any) -> Iterator[None]:
    range_push(msg.format(*args, **kwargs))
    try:
        yield
    finally:
        range_pop()


def _emit_nvtx_init(wrapped: Any, emitter: Any, args: Args, kwargs: Kwargs) -> None:
    args, kwargs = with_argument(args, kwargs, 0, "enabled", False)
    wrapped(*args, **kwargs)


_NSIGHT = ignored("it signals NVIDIA's Nsight")
_PROFILE = Patch("torch.profiler:ProfilerActivity.CUDA", support=_profiling)
nvtx.add("range", replace_for_legacy(_range), _markers)
PublicNames(PATCHES, "torch.cuda.profiler").add(
    "init start stop", replace_for_legacy(lambda *args, **kwargs: None), _NSIGHT
)
PublicNames(PATCHES, "torch.cuda.profiler").add(
    "profile", replace_for_legacy(contextlib.nullcontext), _NSIGHT
)
PATCHES += [
    _PROFILE,
    Patch("torch.profiler.profiler:profile.__init__", wrap_unless_native(profile_init)),
    Patch(
        "torch.profiler.profiler:supported_activities",
        wrap_for_legacy(_supported_activities),
        aliases=("torch.profiler",),
    ),
    Patch("torch.autograd.profiler:profile.__init__", wrap_unless_native(_autograd_profile_init)),
    Patch(
        "torch.autograd.profiler:emit_nvtx.__init__", wrap_unless_native(_emit_nvtx_init), _NSIGHT
    ),
    Patch("torch.autograd.profiler_util:EventList.table", wrap_unless_native(_table)),
]
