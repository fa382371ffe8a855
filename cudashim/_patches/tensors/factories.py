"""Every function that makes a tensor and takes a device, found from the operator schemas."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch.utils._device import DeviceContext, _device_constructors

from ..._backends.cpu import generators, sides
from ..._core import devices, state, usage, views
from ..._core.registry import Patch
from ..._core.wrappers import Args, Kwargs, Wrapper, converting
from . import pinning, placement

# This set is cached at its first call, and must hold the functions that torch's C code hands to modes.
_CONSTRUCTORS = _device_constructors()

_WITHOUT_SCHEMA = (
    "torch:asarray",
    "torch:Tensor.new",
    "torch:Tensor.new_tensor",
    "torch:as_tensor",
    "torch:tensor",
)
_NOT_FACTORIES = ("to", "eq", "ne", "device", "Generator", "pin_memory", "is_pinned", "_pin_memory")
_HARMLESS = {
    "dtype",
    "layout",
    "memory_format",
    "requires_grad",
    "generator",
    "out",
}  # on the cpu backend
_TAKE_DATA = ("tensor", "as_tensor", "asarray")
_MAY_SHARE_DATA = ("as_tensor", "asarray")


def _from_schemas() -> tuple[set[str], set[str]]:
    """The operators that take a device, and those of them that take a generator."""
    with_device, with_generator = set(), set()
    for schema in torch._C._jit_get_all_schemas():
        text = str(schema)
        if "Device" in text:
            with_device.add(schema.name)
            if "Generator? generator" in text:
                with_generator.add(schema.name[6:])
    return with_device, with_generator


OPERATORS_WITH_DEVICE, _RANDOM = _from_schemas()


def _targets() -> list[str]:
    found = set(_WITHOUT_SCHEMA)
    names = {name[6:] for name in OPERATORS_WITH_DEVICE if name.startswith("aten::")}
    for name in names.difference(_NOT_FACTORIES):
        if callable(vars(torch).get(name)):
            found.add(f"torch:{name}")
        if hasattr(torch.Tensor, name):
            found.add(f"torch:Tensor.{name}")
        if name.startswith("fft_"):
            found.add(f"torch.fft:{name[4:]}")
    return sorted(found)


def _wrap(original: Any, patch: Patch) -> Wrapper:
    translate = devices.translate
    name = patch.name.rpartition(".")[2]
    careful = functools.partial(_place, patch, name, original in _CONSTRUCTORS)

    def call(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
        if not kwargs:
            if not placement.defaults_in_use:
                return wrapped(*args)
        elif state.rename_only and "pin_memory" not in kwargs:
            if "device" in kwargs:
                kwargs = kwargs.copy()
                kwargs["device"] = translate(kwargs["device"])
            return wrapped(*args, **kwargs)
        elif state.plain_host and _HARMLESS.issuperset(kwargs) and not placement.defaults_in_use:
            return wrapped(*args, **kwargs)
        if not views.redirecting():
            return wrapped(*args, **kwargs)
        return careful(wrapped, instance, args, dict(kwargs))

    return Wrapper(original, call, patch)


def _default_device(name: str, is_constructor: bool, args: Args, kwargs: Kwargs) -> Any:
    """The device that torch would use on CUDA for a call that names none, if that could be a GPU."""
    if is_constructor:
        for position in reversed(range(torch._C._len_torch_function_stack())):
            mode = torch._C._get_function_stack_at(position)
            if isinstance(mode, DeviceContext):
                return mode.device
    if not placement.default_type_on_device or kwargs.get("out") is not None:
        return None
    has_tensor = any(isinstance(value, torch.Tensor) for value in (*args, *kwargs.values()))
    if name in _TAKE_DATA or name == "normal" or "sparse" in name:
        return None if has_tensor else "cuda"
    return "cuda" if is_constructor else None


def _place(
    patch: Patch,
    name: str,
    is_constructor: bool,
    wrapped: Any,
    instance: Any,
    args: Args,
    kwargs: Kwargs,
) -> Any:
    asked = kwargs.get("device")
    if asked is None and placement.defaults_in_use:
        asked = _default_device(name, is_constructor, args, kwargs)
    device = devices.translate(asked)
    if device is not asked or sides.is_device_side(device):
        usage.account(patch)
        placement.refresh()
    if device is not None:
        kwargs["device"] = device
    if kwargs.get("pin_memory") and pinning.is_emulated():
        return pinning.mark_pinned(wrapped(*args, **{**kwargs, "pin_memory": False}))
    backend = state.backend
    if backend is None:
        return wrapped(*args, **kwargs)
    source = instance if instance is not None else args[0] if args else None
    if backend.on_host:
        return _place_on_host(name, wrapped, source, args, kwargs)
    # torch's own code may rely on the width that it asked for, and is left to the backend's own error.
    if device is not asked or views.frame_is_legacy(views.outside_caller()):
        where = (
            device
            if device is not None
            else source.device
            if isinstance(source, torch.Tensor)
            else None
        )
        if narrower := placement.narrow(
            patch.name, where, kwargs.get("dtype") or _implied_dtype(name, source)
        ):
            kwargs["dtype"] = narrower
    return wrapped(*args, **kwargs)


def _implied_dtype(name: str, source: Any) -> Any:
    if name in _TAKE_DATA or name.endswith("_like"):
        dtype = getattr(source, "dtype", None)
        if dtype is None and isinstance(source, (list, tuple, float)):
            return torch._C._VariableFunctions.as_tensor(source, device="meta").dtype
        return getattr(torch, str(dtype).removeprefix("torch."), None)  # NumPy's too
    makes_floats = not name.startswith(
        ("new", "randint", "randperm", "tri", "arange", "full", "sparse", "_")
    )
    return torch.get_default_dtype() if makes_floats else None


def _place_on_host(name: str, wrapped: Any, source: Any, args: Args, kwargs: Kwargs) -> Any:
    device = kwargs.get("device")
    to_device = sides.is_device_side(device)
    may_share = name in _MAY_SHARE_DATA and kwargs.get("copy") is None
    if not to_device and not (
        may_share and isinstance(source, torch.Tensor) and is_host_transfer(device)
    ):
        return wrapped(*args, **kwargs)
    side = sides.meant_by(device)
    if to_device and name in _RANDOM and kwargs.get("generator") is None and not is_tracing():
        kwargs["generator"] = generators.generator(side or 0)
    if (
        may_share
        and isinstance(source, torch.Tensor)
        and side is not None
        and sides.of(source) == side
    ):
        result = wrapped(*args, **kwargs)
        return result if sides.of(result) == side else placement.settle(result, side)
    if may_share and name == "asarray":
        kwargs["copy"] = True
    try:
        result = wrapped(*args, **kwargs)
    except RuntimeError as error:
        if to_device and placement.is_host_exhausted(error):
            raise torch.OutOfMemoryError(str(error)) from None
        raise
    if may_share and name == "as_tensor" and not isinstance(source, (list, tuple)):
        result = result.clone()
    return placement.settle(result, side)


def is_host_transfer(device: Any) -> bool:
    return str(device) == "cpu" and views.frame_is_legacy(views.outside_caller())


def is_tracing() -> bool:
    """Whether a compiler is recording, which cannot take a generator object."""
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None


PATCHES = [
    *(Patch(target, _wrap, placement.support) for target in _targets()),
    Patch("torch.nested:nested_tensor", converting("device", devices.translate), placement.support),
    Patch(
        "torch.nested:as_nested_tensor", converting("device", devices.translate), placement.support
    ),
    Patch("torch:Tensor._make_wrapper_subclass", converting("device", devices.rename, position=8)),
]
