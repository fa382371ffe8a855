"""CUDA devices handed to torch.accelerator, get_device_module and the backend's own module."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch

from ..._core import devices, state, views
from ..._core.registry import Patch, Record
from ..._core.wrappers import (
    Args,
    Kwargs,
    Wrapper,
    argument,
    converting,
    is_wrapper,
    replace_for_legacy,
    wrap_for_legacy,
)
from ..records import PublicNames
from . import device, memory, randomness, streams

if TYPE_CHECKING:
    from torch.types import Device

    from ..._backends.base import Backend

PATCHES: list[Record] = []
accelerator = PublicNames(PATCHES, "torch.accelerator")
accelerator_memory = PublicNames(PATCHES, "torch.accelerator.memory", "torch.accelerator")


@accelerator.function(constant=True)
def current_accelerator(check_available: bool = False) -> torch.device | None:
    backend = state.bound()
    shown = devices.show(
        torch.device(backend.device_type)
    )  # it must agree with what tensors report
    return None if check_available and not backend.device_count() else shown


def _set_device_index(index: Any, /) -> None:
    device.set_device(index)


def _by_index(function: Callable[..., Any]) -> Any:
    return replace_for_legacy(lambda device_index=None: function(device_index))


accelerator.add("is_available", replace_for_legacy(device.is_available), constant=True)
accelerator.add("device_count", replace_for_legacy(device.device_count), constant=True)
accelerator.add(
    "current_device_index current_device_idx",
    replace_for_legacy(device.current_device),
    constant=True,
)
accelerator.add("set_device_index set_device_idx", replace_for_legacy(_set_device_index))
accelerator.add("synchronize", replace_for_legacy(device.synchronize))
accelerator.add("current_stream", replace_for_legacy(streams.current_stream))
accelerator.add("set_stream", replace_for_legacy(streams.set_stream))
accelerator_memory.add("empty_cache", replace_for_legacy(memory.empty_cache), memory.CACHE)
accelerator_memory.add("get_memory_info", _by_index(memory.mem_get_info), memory.INFO)
for _function in (
    memory.memory_allocated,
    memory.memory_reserved,
    memory.memory_stats,
    memory.reset_peak_memory_stats,
):
    accelerator_memory.add(_function.__name__, _by_index(_function), memory.counters)
for _function in (memory.max_memory_allocated, memory.max_memory_reserved):
    accelerator_memory.add(_function.__name__, _by_index(_function), memory.peaks)
accelerator_random = PublicNames(PATCHES, "torch.accelerator.random")
for _name in (
    "get_rng_state",
    "get_rng_state_all",
    "set_rng_state",
    "set_rng_state_all",
    "manual_seed",
    "manual_seed_all",
):
    accelerator_random.add(_name, replace_for_legacy(getattr(randomness, _name)))


def _index_enter(wrapped: Callable[..., Any], context: Any, args: Args, kwargs: Kwargs) -> None:
    if context.idx is not None:
        context.prev_idx = device.current_device()
        device.set_device(context.idx)


def _index_exit(wrapped: Callable[..., Any], context: Any, args: Args, kwargs: Kwargs) -> None:
    if context.idx is not None:
        device.set_device(context.prev_idx)


def _get_device_module(
    wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs
) -> Any:
    asked = argument(args, kwargs, 0, "device")
    return torch.cuda if asked is None else wrapped(*args, **kwargs)


def _rename_spelled(device: Device) -> Any:
    """Integers are indices here, and stay as they are."""
    return devices.rename(device) if isinstance(device, (str, torch.device)) else device


PATCHES += [
    Patch("torch:get_device_module", wrap_for_legacy(_get_device_module)),
    Patch(
        "torch.accelerator._utils:_get_device_index",
        converting("device", _rename_spelled),
        aliases=("torch.accelerator", "torch.accelerator.memory"),
    ),
    Patch("torch.accelerator:device_index.__enter__", wrap_for_legacy(_index_enter), optional=True),
    Patch("torch.accelerator:device_index.__exit__", wrap_for_legacy(_index_exit), optional=True),
]


def _renaming(original: Any, patch: Patch) -> Any:
    sets_device = patch.target.endswith(":set_device")

    def call(wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs) -> Any:
        if sets_device and views.frame_is_legacy(views.caller()):
            devices.warn_about_naming()
        if not kwargs and len(args) == 1 and type(args[0]) is int:  # as in each optimizer step
            return wrapped(*args)
        return wrapped(
            *map(_rename_spelled, args),
            **{key: _rename_spelled(value) for key, value in kwargs.items()},
        )

    wrapper = Wrapper(original, call, patch)
    return staticmethod(wrapper) if patch.target.endswith(".__new__") else wrapper


def _takes_device(function: Any) -> bool:
    function = inspect.unwrap(getattr(function, "__func__", function))
    code = getattr(function, "__code__", None)
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if code else ()
    return any(name.startswith(("device", "peer")) or name == "dev" for name in names)


def for_device_module(backend: Backend) -> Iterator[Patch]:
    """A patch for each public function and class of `torch.<backend>` that takes a device."""
    module = f"torch.{backend.device_type}"
    for name, value in list(vars(backend.module).items()):
        if name.startswith("_") or is_wrapper(value):
            continue
        if inspect.isclass(value):
            for method in ("__new__", "__init__"):
                if _takes_device(vars(value).get(method)) and not value.__module__.startswith(
                    "typing"
                ):
                    yield Patch(f"{module}:{name}.{method}", _renaming)
        elif callable(value) and _takes_device(value):
            yield Patch(f"{module}:{name}", _renaming)
