"""Moving and casting tensors. Modules move through these too."""

from __future__ import annotations

import functools
import sys
from typing import Any

import torch

from ..._backends.cpu import sides
from ..._core import devices, state, usage, views
from ..._core.registry import Patch
from ..._core.wrappers import Args, Kwargs, Wrapper, hot_method, is_wrapper, wrap_unless_native
from ..records import on_host
from . import placement, reads

_translate = devices.translate
_ON_BEHALF = "torch.nn.modules.module"  # it only passes a request on
_PYTHON_DTYPES = (float, int, bool, complex)
_NOTHING: Any = object()
_callers_that_stay_put: set[object] = (
    set()
)  # modules whose moves between host tensors are no transfers
state.on_reset(_callers_that_stay_put.clear)


def _wrap_to(original: Any, patch: Patch) -> Wrapper:
    routes, getframe, open_blocks, to_device = (
        devices.routes,
        sys._getframe,
        views.open_blocks,
        sides.DEVICE_IDS,
    )
    stays_put = _callers_that_stay_put

    def to(self: torch.Tensor, first: Any = _NOTHING, /, *args: Any, **kwargs: Any) -> Any:
        try:
            target = routes[type(first)][first]
        except KeyError:  # no device, or one that has not been seen yet
            if type(first) is torch.dtype and (state.rename_only or state.plain_host):
                return original(self, first, *args, **kwargs)
        else:
            if state.rename_only:
                if target is None:
                    target = first
                if target is first or not open_blocks:
                    return (
                        original(self, target, *args, **kwargs)
                        if args or kwargs
                        else original(self, target)
                    )
            elif state.plain_host and not open_blocks:
                if target is None:
                    if (
                        getframe(1).f_globals.get("__name__") in stays_put
                        and id(first) not in to_device
                    ):
                        return (
                            original(self, first, *args, **kwargs)
                            if args or kwargs
                            else original(self, first)
                        )
                elif not args:
                    return _copy_across(
                        original.__get__(self), self, sides.meant_by(target), None, (), kwargs
                    )
        args = args if first is _NOTHING else (first, *args)
        if not views.redirecting():
            return original(self, *args, **kwargs)
        return _move(patch, functools.partial(original, self), self, args, kwargs)

    return hot_method(original, to, patch)


def _split(args: Args, kwargs: Kwargs) -> tuple[Any, Any, Args, Kwargs]:
    """Any form of to()'s arguments as device, dtype and the rest."""
    rest = dict(kwargs)
    first = args[0] if args else rest.pop("tensor", None)
    if isinstance(first, torch.Tensor):
        real = reads.real_device(first)
        on_cpu_backend = state.backend is not None and state.backend.on_host
        return (
            reads.shown_device(first, real) if on_cpu_backend else real,
            first.dtype,
            args[1:],
            rest,
        )
    if isinstance(first, torch.dtype) or any(first is kind for kind in _PYTHON_DTYPES):
        return None, first, args[1:], rest
    device = first if args else rest.pop("device", None)
    return device, args[1] if len(args) > 1 else rest.pop("dtype", None), args[2:], rest


def _move(patch: Patch, to: Any, tensor: torch.Tensor, args: Args, kwargs: Kwargs) -> Any:
    asked, dtype, flags, rest = _split(args, kwargs)
    device = _translate(asked)
    if device is not asked or sides.is_device_side(device):
        usage.account(patch)
        placement.refresh()
    backend = state.backend
    if backend is None or (backend.on_host and device is None):
        return to(*args, **kwargs)
    if backend.on_host:
        if sides.is_device_side(device) or (str(device) == "cpu" and _asked_by_program()):
            return _copy_across(to, tensor, sides.meant_by(device), dtype, flags, rest)
    elif narrower := placement.narrow(
        patch.name, device or reads.real_device(tensor), dtype or tensor.dtype
    ):
        if device is not None and tensor.dtype in placement.NARROWER:
            return tensor.to(narrower).to(
                device, narrower, *flags, **rest
            )  # cast before the device sees it
        return to(device, narrower, *flags, **rest)
    return to(*args, **kwargs) if device is asked else to(device, dtype, *flags, **rest)


def _asked_by_program() -> bool:
    """torch's own `.to(x.device)` is no transfer on the cpu backend, but what Module.to passes on is."""
    frame = views.outside_caller()
    if frame is not None and frame.f_code.co_name == "__torch_function__":
        return False  # the same call again, on its way through a subclass or a mode
    module = frame and frame.f_globals.get("__name__")
    if views.frame_is_legacy(frame) or module == _ON_BEHALF:
        return True
    if views.verdicts.get(module) is False:
        _callers_that_stay_put.add(module)
    return False


def _copy_across(
    to: Any, tensor: torch.Tensor, side: int | None, dtype: Any, flags: Args, rest: Kwargs
) -> Any:
    """The cpu backend's rule: return the input only when it is known to be on the target side."""
    if side is None or sides.of(tensor) != side:
        if len(flags) > 1:
            flags = (flags[0], True, *flags[2:])
        else:
            rest["copy"] = True
    result = to("cpu", dtype or rest.pop("dtype", None), *flags, **rest)
    return result if result is tensor else placement.settle(result, side)


def _cuda_arguments(
    device: Any = None, non_blocking: bool = False, **rest: Any
) -> tuple[Any, Kwargs]:
    if device is None:
        device = "cuda"
    elif devices.as_cuda(device) is None:
        if isinstance(device, int) and device < 0:
            raise RuntimeError("Device index must not be negative")
        if torch.device(device).type != state.bound().device_type:
            raise RuntimeError("Invalid device, must be cuda device")
        if state.bound().on_host and not sides.is_device_side(device):
            device = "cuda"  # every tensor reports cpu here, and programs pass that on
    return device, {"non_blocking": non_blocking, **rest}


def _cuda(wrapped: Any, tensor: torch.Tensor, args: Args, kwargs: Kwargs) -> Any:
    device, rest = _cuda_arguments(*args, **kwargs)
    to = plain_to(tensor)
    return (
        to(_translate(device), **rest)
        if state.rename_only
        else _move(_CUDA, to, tensor, (device,), rest)
    )


def plain_to(tensor: torch.Tensor) -> Any:
    """`tensor.to` below our wrapper, and below a subclass's override, which `.cuda()` does not call."""
    method = vars(torch.Tensor)["to"]
    return (method.__wrapped__ if is_wrapper(method) else method).__get__(tensor, type(tensor))


def _cpu(wrapped: Any, tensor: torch.Tensor, args: Args, kwargs: Kwargs) -> Any:
    if args or not _asked_by_program():
        return wrapped(*args, **kwargs)
    return _copy_across(plain_to(tensor), tensor, sides.HOST, None, (), dict(kwargs))


def _type_as(wrapped: Any, tensor: torch.Tensor, args: Args, kwargs: Kwargs) -> Any:
    other = args[0] if args else kwargs.get("other")
    if not isinstance(other, torch.Tensor) or not other.is_cpu or not _asked_by_program():
        return wrapped(*args, **kwargs)
    return _copy_across(plain_to(tensor), tensor, sides.of(other), other.dtype, (), {})


def _widening(dtype: torch.dtype) -> Any:
    def cast(wrapped: Any, tensor: torch.Tensor, args: Args, kwargs: Kwargs) -> Any:
        narrower = not state.rename_only and placement.narrow(
            "torch.Tensor.double", reads.real_device(tensor), dtype
        )
        return plain_to(tensor)(narrower, *args, **kwargs) if narrower else wrapped(*args, **kwargs)

    return wrap_unless_native(cast)


def _parse_to(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
    """Module.to's parser. Vendors' own versions of Module.to call it too, and must get their own device."""
    asked, dtype, flags, rest = _split(args, kwargs)
    if asked is None:
        return wrapped(*args, **kwargs)
    device = _translate(asked)
    if args and isinstance(args[0], torch.Tensor):
        parsed = wrapped(*args, **kwargs)
    else:
        parsed = wrapped(device, dtype, *flags, **rest)
    # The parser makes a new device object, and the cpu backend tells sides apart by identity.
    device = device if isinstance(device, torch.device) else parsed[0]
    return (
        devices.show(device) if views.frame_is_legacy(views.outside_caller()) else device,
        *parsed[1:],
    )


def _may_lack_float64(backend: Any) -> bool:
    return backend.float64 is not True


_TO = Patch("torch:Tensor.to", _wrap_to, placement.support)
_CUDA = Patch("torch:Tensor.cuda", wrap_unless_native(_cuda), placement.support)
PATCHES = [
    _TO,
    _CUDA,
    Patch("torch._subclasses.functional_tensor:FunctionalTensor.cuda", wrap_unless_native(_cuda)),
    Patch("torch._C._nn:_parse_to", wrap_unless_native(_parse_to)),
    Patch("torch:Tensor.cpu", wrap_unless_native(_cpu), only_if=on_host),
    Patch("torch:Tensor.type_as", wrap_unless_native(_type_as), only_if=on_host),
    Patch(
        "torch:Tensor.double",
        _widening(torch.float64),
        placement.float64_support,
        only_if=_may_lack_float64,
    ),
    Patch(
        "torch:Tensor.cdouble",
        _widening(torch.complex128),
        placement.float64_support,
        only_if=_may_lack_float64,
    ),
]
