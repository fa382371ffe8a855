"""torch.export, make_fx and ONNX export, which run a program's own code on fake tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ..._core import devices, private, state, views
from ..._core.registry import Patch, Record
from ..._core.wrappers import Args, Kwargs, argument, with_argument, wrap_unless_native
from ..tensors import reads


def _fake_device(original: Any, patch: Patch) -> property:
    """FakeTensor has a `device` of its own, in front of Tensor's."""
    read = original.fget

    def get(self: torch.Tensor) -> torch.device:
        real: torch.device = read(self)
        return devices.show(real) if reads.reader_is_legacy(views.caller()) else real

    return property(get, original.fset, doc=original.__doc__)


def _indexed(location: Any) -> str:
    """A graph's devices have indices, and torch compares them as text."""
    real = devices.translate(location)
    if real is not location and devices.as_cuda(location) == torch.device("cuda"):
        real = state.bound().device(state.bound().current_device())
    return str(real)


def _move_to_device(
    wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs
) -> Any:
    location = argument(args, kwargs, 1, "location")
    if isinstance(location, dict):
        real: Any = {str(devices.rename(old)): _indexed(new) for old, new in location.items()}
    else:
        real = _indexed(location)
    args, kwargs = with_argument(args, kwargs, 1, "location", real)
    return wrapped(*args, **kwargs)


def _saved_device(wrapped: Callable[..., Any], saved: Any, args: Args, kwargs: Kwargs) -> None:
    """Files say `cuda`. This record is what they are written from."""
    wrapped(*args, **kwargs)
    if state.backend is not None and saved.type == state.backend.device_type:
        saved.type = devices.show_type(saved.type)


def _loaded_device(
    wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs
) -> Any:
    return devices.translate(wrapped(*args, **kwargs))


def _record_region(wrapped: Callable[..., Any], mode: Any, args: Args, kwargs: Kwargs) -> Any:
    """An autocast region is written into the graph by its device type."""
    if state.backend is not None and args[0] is private.enter_autocast:
        device_type, *rest = args[2]
        args = (*args[:2], (devices.show_type(device_type), *rest), *args[3:])
    return wrapped(*args, **kwargs)


def _interpret_call(
    wrapped: Callable[..., Any], interpreter: Any, args: Args, kwargs: Kwargs
) -> Any:
    """A symbolic trace keeps a program's reads, which torch's interpreter then makes for it."""
    result = wrapped(*args, **kwargs)
    if argument(args, kwargs, 0, "target") is not getattr:
        return result
    owner, name = argument(args, kwargs, 1, "args")[:2]
    if isinstance(owner, torch.Tensor) and name == "device":
        return devices.show(result)
    if isinstance(owner, torch.Tensor) and name == "is_cuda":
        return devices.is_on_backend(owner.device)
    return result


PATCHES: list[Record] = [
    Patch(
        "torch.fx.experimental.proxy_tensor:PreDispatchTorchFunctionMode.__torch_function__",
        wrap_unless_native(_record_region),
    ),
    Patch("torch.fx.interpreter:Interpreter.call_function", wrap_unless_native(_interpret_call)),
    Patch("torch._subclasses.fake_tensor:FakeTensor.device", _fake_device),
    Patch("torch.export.passes:move_to_device_pass", wrap_unless_native(_move_to_device)),
    Patch("torch._export.serde.schema:Device.__init__", wrap_unless_native(_saved_device)),
    Patch(
        "torch._export.serde.serialize:deserialize_device",
        wrap_unless_native(_loaded_device),
    ),
]
