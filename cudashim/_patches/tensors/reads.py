"""What a tensor says about where it is."""

from __future__ import annotations

import dataclasses
import re
import sys
from threading import get_ident
from types import FrameType
from typing import TYPE_CHECKING, Any

import torch
from torch._C import _has_torch_function_unary as has_torch_function

from ..._backends.cpu import sides
from ..._core import devices, patcher, state, views
from ..._core.registry import Patch
from ..._core.wrappers import Args, Kwargs, wrap_always, wrap_for_legacy, wrap_unless_native

if TYPE_CHECKING:
    from collections.abc import Callable

_reading: set[int] = set()  # threads that are inside a read of an overridden tensor
_OWN_PROPERTIES = frozenset(["device", "is_cuda"])
_real_device = torch._C.TensorBase.__dict__["device"].__get__


def read_truthfully(read: Callable[[Any], Any], tensor: torch.Tensor) -> Any:
    """The outermost read decides the view.

    torch re-dispatches its own reads through a user's `__torch_function__`, whose frame is legacy.
    """
    thread = get_ident()
    if thread in _reading:
        return read(tensor)
    _reading.add(thread)
    try:
        return read(tensor)
    finally:
        _reading.discard(thread)


def reader_is_legacy(frame: FrameType | None) -> bool:
    if not views.frame_is_legacy(frame) or (_reading and get_ident() in _reading):
        return False
    # A tensor subclass's own `device` property answers for whoever read it.
    if frame is not None and (code := frame.f_code).co_name in _OWN_PROPERTIES and code.co_argcount:
        if isinstance(frame.f_locals.get(code.co_varnames[0]), torch.Tensor):
            return reader_is_legacy(frame.f_back)
    return True


def real_device(tensor: torch.Tensor) -> torch.device:
    """For cudashim's own use."""
    return (
        read_truthfully(_real_device, tensor)
        if has_torch_function(tensor)
        else _real_device(tensor)
    )  # type: ignore[no-any-return]


def shown_device(tensor: torch.Tensor, real: torch.device) -> torch.device:
    backend = state.backend
    if backend is not None and backend.on_host and real == sides.UNKNOWN:
        return sides.device_for(sides.of(tensor))
    return devices.show(real)


def _device_property(original: Any, patch: Patch) -> property:
    read, getframe, verdicts, shown = original.__get__, sys._getframe, views.verdicts, devices.shown
    open_blocks = views.open_blocks

    def device(self: torch.Tensor) -> torch.device:
        real: torch.device = read_truthfully(read, self) if has_torch_function(self) else read(self)
        try:
            if not verdicts[(frame := getframe(1)).f_globals.get("__name__")]:
                return real
            in_doubt = _reading or open_blocks or frame.f_code.co_name in _OWN_PROPERTIES
        except (KeyError, ValueError):  # a new caller, or C code with no frame above it
            in_doubt = True
        if in_doubt and not reader_is_legacy(views.caller()):
            return real
        return shown.get(real) or shown_device(self, real)

    return property(device, doc=original.__doc__)


def _is_cuda_property(original: Any, patch: Patch) -> property:
    read, getframe, verdicts, shown = original.__get__, sys._getframe, views.verdicts, devices.shown
    open_blocks = views.open_blocks

    def is_cuda(self: torch.Tensor) -> bool:
        overridden = has_torch_function(self)
        try:
            legacy: bool | None = verdicts[(frame := getframe(1)).f_globals.get("__name__")]
        except (KeyError, ValueError):  # a new caller, or C code with no frame above it
            legacy = None
        if legacy and not (
            overridden or _reading or open_blocks or frame.f_code.co_name in _OWN_PROPERTIES
        ):
            if shown.get(_real_device(self)):
                return True
        if read_truthfully(read, self) if overridden else read(self):
            return True
        if legacy is False or not reader_is_legacy(views.caller()):
            return False
        real = read_truthfully(lambda tensor: tensor.device, self)
        return devices.show(real) is not real

    return property(is_cuda, doc=original.__doc__)


def shown_type_name(name: str) -> str:
    """`torch.npu.FloatTensor` as `torch.cuda.FloatTensor`."""
    if name.count(".") < 2 or name.startswith("torch.sparse."):
        return name
    return name.replace(f"torch.{state.bound().device_type}.", "torch.cuda.", 1)


def _typename(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
    name = wrapped(*args, **kwargs)
    return shown_type_name(name) if args and isinstance(args[0], torch.Tensor) else name


def _repr(wrapped: Any, tensor: Any, args: Args, kwargs: Kwargs) -> str:
    """For every caller, since Parameter and containers print through torch's own frames."""
    text: str = wrapped(*args, **kwargs)
    return re.sub(
        r"device='([^']+)'", lambda match: f"device='{devices.show(torch.device(match[1]))}'", text
    )


def _packed_is_cuda(original: Any, patch: Patch) -> property:
    def is_cuda(self: Any) -> bool:
        real = self.data.device
        return self.data.is_cuda or (
            views.frame_is_legacy(views.caller()) and devices.show(real) is not real
        )

    return property(is_cuda, doc=original.__doc__)


def _backward(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
    """Autograd's device threads do not inherit `native()`, so a pass started inside it stays in this thread."""
    if not (views.open_blocks and views.in_native_block()):
        return wrapped(*args, **kwargs)
    with torch.autograd.set_multithreading_enabled(False):
        return wrapped(*args, **kwargs)


def _once_native_is_used(original: Any, patch: Patch) -> Any:
    def apply() -> None:
        patcher.apply([dataclasses.replace(patch, replace=wrap_always(_backward))])

    if views.open_blocks:
        return wrap_always(_backward)(original, patch)
    views.before_first_block[:] = [apply]
    return original


PATCHES = [
    Patch("torch:Tensor.device", _device_property),
    Patch("torch:Tensor.is_cuda", _is_cuda_property),
    Patch("torch:Tensor.__repr__", wrap_unless_native(_repr)),
    Patch("torch:typename", wrap_for_legacy(_typename)),
    Patch("torch.nn.utils.rnn:PackedSequence.is_cuda", _packed_is_cuda),
    Patch(
        "torch.autograd.graph:_engine_run_backward",
        _once_native_is_used,
        aliases=("torch.autograd",),
    ),
]
