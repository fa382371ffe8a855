"""Default devices and default tensor types."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ..._core import devices, ledger, private, state, usage, views
from ..._core.registry import Patch, Record, emulated
from ..._core.wrappers import Args, Kwargs, Wrapper, wrap_for_legacy, wrap_unless_native
from . import legacy_types, placement

_NEW = Patch("torch:Tensor.__new__")


def _device_context(wrapped: Callable[..., Any], context: Any, args: Args, kwargs: Kwargs) -> None:
    """Both `with torch.device(...)` and set_default_device make one of these."""
    asked = args[0] if args else kwargs.get("device")
    device = devices.rename(asked)
    wrapped(device)
    if devices.means_cuda(asked):
        usage.account(_CONTEXT)
        context.device = device
        # Else torch's own mode can place the context's tensors, now that it has the real device.
        if state.recording or placement.doubtful_dtypes():
            placement.start_using_defaults()


def _get_default_device(
    wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs
) -> torch.device:
    return devices.show(wrapped(*args, **kwargs))


def _new_tensor(wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs) -> Any:
    """`torch.Tensor(2, 3)` follows the default tensor type, but not the default device."""
    tensor = wrapped(*args, **kwargs)
    from_data = not kwargs and not any(
        isinstance(value, torch.Tensor) or torch.is_storage(value) for value in args
    )
    if not (placement.default_type_on_device and from_data and views.redirecting()):
        return tensor
    with private.DisableTorchFunctionSubclass():
        moved = tensor.cuda()
    return moved if args[0] is torch.Tensor else moved.as_subclass(args[0])


def _wrap_tensor_constructor() -> None:
    """Only on demand, since it slows every subclass down."""
    if type(getattr(vars(torch.Tensor).get("__new__"), "__func__", None)) is not Wrapper:
        ledger.set_attribute(
            torch.Tensor, "__new__", staticmethod(Wrapper(torch.Tensor.__new__, _new_tensor, _NEW))
        )


def _set_default_tensor_type(
    wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs
) -> None:
    dtype = legacy_types.cuda_dtype(args[0]) if args else None
    if dtype is None:
        wrapped(*args, **kwargs)
    else:
        usage.account(_DEFAULT_TYPE)
        wrapped(getattr(torch, legacy_types.NAMES[dtype]))
        placement.start_using_defaults()
        _wrap_tensor_constructor()
    placement.default_type_on_device = dtype is not None


_CONTEXT = Patch("torch.utils._device:DeviceContext.__init__", wrap_unless_native(_device_context))
_DEFAULT_TYPE = Patch(
    "torch:set_default_tensor_type",
    wrap_unless_native(_set_default_tensor_type),
    emulated("applied by each factory"),
)
PATCHES: list[Record] = [
    _CONTEXT,
    _DEFAULT_TYPE,
    Patch("torch:get_default_device", wrap_for_legacy(_get_default_device)),
]
