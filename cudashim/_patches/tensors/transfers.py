"""Moving and casting tensors. Modules move through these too."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch.overrides import handle_torch_function, has_torch_function_unary

from ..._core import devices, hot_paths, next_call, speedups, state, usage, views
from ..._core.hot_paths import Path
from ..._core.registry import Patch, Record
from ..._core.wrappers import Args, Kwargs, Wrapper, is_wrapper, wrap_unless_native
from ..._ops import host_route
from ..._ops.float64 import operators
from . import hints, placement, reads
from .float64 import may_lack_float64

if TYPE_CHECKING:
    from torch.types import Device

_PYTHON_DTYPES = (float, int, bool, complex)
_CASTS = {
    **{"float": torch.float32, "half": torch.float16, "bfloat16": torch.bfloat16},
    **{"long": torch.int64, "int": torch.int32, "byte": torch.uint8, "bool": torch.bool},
}
_NON_BLOCKING = frozenset(["non_blocking"])
NOTHING: Any = object()


class Request(NamedTuple):
    """Any form of to()'s arguments."""

    device: Any
    dtype: Any
    flags: Args  # non_blocking and copy, if given by position
    options: Kwargs


def _parse(args: Args, kwargs: Kwargs) -> Request:
    options = dict(kwargs)
    first = args[0] if args else options.pop("tensor", None)
    if isinstance(first, torch.Tensor):
        return Request(reads.real_device(first), first.dtype, args[1:], options)
    if isinstance(first, torch.dtype) or any(first is kind for kind in _PYTHON_DTYPES):
        return Request(None, first, args[1:], options)
    device = first if args else options.pop("device", None)
    dtype = args[1] if len(args) > 1 else options.pop("dtype", None)
    return Request(device, dtype, args[2:], options)


def _carefully(patch: Patch, to: Any, tensor: torch.Tensor, args: Args, kwargs: Kwargs) -> Any:
    if not views.redirecting():
        return to(*args, **kwargs)
    asked = _parse(args, kwargs)
    request = Request(devices.translate(asked.device), *asked[1:])
    renamed = request.device is not asked.device
    if renamed:
        usage.account(patch)
    result = _move(patch, to, tensor, request)
    if result is not None:
        return result
    if renamed:
        return to(request.device, request.dtype, *request.flags, **request.options)
    return to(*args, **kwargs)


def _move(patch: Patch, to: Any, tensor: torch.Tensor, request: Request) -> Any:
    """As `move_specially`, but first puts right the hints that the backend cannot take."""
    flags, options = hints.blocking(request.flags, request.options)
    layout = None
    if "memory_format" in options:
        layout = hints.refused_layout(options, request.device, reads.real_device(tensor))
    if layout is None and flags is request.flags and options is request.options:
        return move_specially(patch, to, tensor, request)
    options = hints.without_layout(options) if layout else options
    result = move_specially(patch, to, tensor, Request(*request[:2], flags, options))
    if result is None:
        result = to(request.device, request.dtype, *flags, **options)
    # The device would have to rearrange a parameter at every use.
    if layout is None or isinstance(tensor, torch.nn.Parameter):
        return result
    return hints.with_strides(result, layout)


def move_specially(patch: Patch, to: Any, tensor: torch.Tensor, request: Request) -> Any:
    """Carry out a translated request, or return None if torch can do so as it stands."""
    device, dtype, flags, options = request
    wanted = dtype or tensor.dtype
    if wanted not in placement.NARROWER:
        return None
    if not placement.lacks(device or reads.real_device(tensor), wanted):
        return None
    if placement.keeps_exact():
        if dtype is None and (next_dtype := _cast_that_follows(tensor)):
            return host_route.move(tensor, next_dtype).to(device, None, *flags, **options)
        with operators.exactly():
            return to(device, dtype, *flags, **options)
    narrower = placement.narrow(patch.name, wanted)
    if device is not None and tensor.dtype in placement.NARROWER:
        # Cast before the device sees it.
        return tensor.to(narrower).to(device, narrower, *flags, **options)
    return to(device, narrower, *flags, **options)


def _cast_that_follows(tensor: torch.Tensor) -> torch.dtype | None:
    """The dtype that a host tensor gets as soon as it arrives: `from_numpy(a).cuda().float()`.

    Casting first gives the same numbers, and saves a copy of the wide ones.
    """
    if type(tensor) is not torch.Tensor or not tensor.is_cpu:
        return None
    transfer, cast = next_call.chained_methods(views.outside_caller()) or ("", "")
    return _CASTS.get(cast) if transfer in ("cuda", "to") else None


def fast_to(original: Any, carefully: Path) -> Path:
    """Renames a device that has been seen before, and leaves all else to the careful path."""
    open_blocks, doubtful = views.open_blocks, placement.doubtful_dtypes()
    routes: dict[type, dict[Any, Any]] = {
        **devices.routes,
        torch.dtype: placement.plain_casts(doubtful),
    }
    drops_layouts = not state.bound().has_channels_last
    must_block = not state.bound().has_safe_async_copies

    def to(self: torch.Tensor, first: Any = NOTHING, /, *args: Any, **kwargs: Any) -> Any:
        try:
            target = routes[type(first)][first]
        except KeyError:
            return carefully(self, first, *args, **kwargs)
        if open_blocks or (doubtful and self.dtype in doubtful):
            return carefully(self, first, *args, **kwargs)
        if not (args or kwargs):
            return original(self, target or first)
        if doubtful and (args[0] if args else kwargs.get("dtype")) in doubtful:
            return carefully(self, first, *args, **kwargs)
        if drops_layouts and "memory_format" in kwargs:
            return carefully(self, first, *args, **kwargs)
        if must_block and (True in args or kwargs.get("non_blocking")):
            return carefully(self, first, *args, **kwargs)
        return original(self, target or first, *args, **kwargs)

    return speedups.mover(original, to, routes, doubtful)


def _wrap_to(original: Any, patch: Patch) -> Wrapper:
    def carefully(self: torch.Tensor, first: Any = NOTHING, /, *args: Any, **kwargs: Any) -> Any:
        if first is not NOTHING:
            args = (first, *args)
        return _carefully(patch, functools.partial(original, self), self, args, kwargs)

    def choose_path() -> Path:
        return fast_to(original, carefully) if placement.may_hurry() else carefully

    return hot_paths.wrap(original, patch, choose_path)


def _cuda_device(device: torch.device | str | int | None) -> torch.device | str | int:
    """The GPU that `.cuda(device)` asks for, with torch's errors for anything else."""
    if device is None:
        return "cuda"
    if devices.means_cuda(device):
        return device
    if isinstance(device, int) and device < 0:
        raise RuntimeError("Device index must not be negative")
    # The backend's own device, as native code or a tensor has reported it.
    real = torch.device(device)
    if real.type != state.bound().device_type:
        raise RuntimeError("Invalid device, must be cuda device")
    index = state.bound().index_of(real)
    return "cuda" if index is None else index


def _cuda_by_to(
    tensor: torch.Tensor, /, device: Device = None, non_blocking: bool = False, **options: Any
) -> torch.Tensor:
    """Carry out any form of `.cuda()` with `to`."""
    target = devices.translate(_cuda_device(device))
    options["non_blocking"] = non_blocking
    usage.account(_CUDA)
    to = plain_to(tensor)
    result = _move(_CUDA, to, tensor, Request(target, None, (), options))
    return to(target, **options) if result is None else result


def _fast_cuda(carefully: Path) -> Path:
    """Moves a plain tensor to a GPU that has been seen before, and leaves the rest."""
    to, open_blocks, doubtful = _unwrapped_to(), views.open_blocks, placement.doubtful_dtypes()
    may_not_block = state.bound().has_safe_async_copies
    by_name, routes = devices.routes[str], devices.routes

    def cuda(self: torch.Tensor, /, *args: Any, **kwargs: Any) -> Any:
        if open_blocks or has_torch_function_unary(self) or (doubtful and self.dtype in doubtful):
            pass
        elif not (args or kwargs):
            if target := by_name.get("cuda"):
                return to(self, target)
        elif len(args) < 2 and (not kwargs or (may_not_block and kwargs.keys() == _NON_BLOCKING)):
            device = args[0] if args else "cuda"
            if type(device) in routes and (target := routes[type(device)].get(device)):
                return to(self, target, **kwargs)
        return carefully(self, *args, **kwargs)

    return cuda


def _wrap_cuda(original: Any, patch: Patch) -> Wrapper:
    def carefully(self: torch.Tensor, /, *args: Any, **kwargs: Any) -> Any:
        if not views.redirecting():
            return original(self, *args, **kwargs)
        if has_torch_function_unary(self):  # a mode or a subclass must see the call by its name
            return handle_torch_function(torch.Tensor.cuda, (self,), self, *args, **kwargs)
        return _cuda_by_to(self, *args, **kwargs)

    return hot_paths.wrap(
        original, patch, lambda: _fast_cuda(carefully) if placement.may_hurry() else carefully
    )


def _functional_cuda(
    wrapped: Callable[..., Any], tensor: torch.Tensor, args: Args, kwargs: Kwargs
) -> Any:
    return _cuda_by_to(tensor, *args, **kwargs)


def _packed_cuda(wrapped: Callable[..., Any], sequence: Any, args: Args, kwargs: Kwargs) -> Any:
    """torch asks whether the arguments lead to CUDA, hears no, and drops the index."""
    device = _parse(args, kwargs).device
    device = reads.real_device(sequence.data) if device is None else device
    if devices.means_cuda(device) or devices.is_on_backend(torch.device(device)):
        return sequence.to(*args, **kwargs)
    return wrapped(*args, **kwargs)


def _unwrapped_to() -> Any:
    """`Tensor.to` below our wrapper: torch's, or a plugin's."""
    method = vars(torch.Tensor)["to"]
    return method.__wrapped__ if is_wrapper(method) else method


def plain_to(tensor: torch.Tensor) -> Any:
    """`tensor.to` below our wrapper, and below a subclass's, which `.cuda()` does not call."""
    return _unwrapped_to().__get__(tensor, type(tensor))


def _widening(dtype: torch.dtype) -> Any:
    def cast(wrapped: Callable[..., Any], tensor: torch.Tensor, args: Args, kwargs: Kwargs) -> Any:
        if not placement.lacks(reads.real_device(tensor), dtype):
            return wrapped(*args, **kwargs)
        if placement.keeps_exact():
            with operators.exactly():
                return wrapped(*args, **kwargs)
        return plain_to(tensor)(placement.narrow("torch.Tensor.double", dtype), *args, **kwargs)

    return wrap_unless_native(cast)


def _parse_to(wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs) -> Any:
    """Module.to's parser. Vendors' own versions of Module.to call it too, and need their device."""
    asked, dtype, flags, options = _parse(args, kwargs)
    if asked is None:
        return wrapped(*args, **kwargs)
    device = devices.translate(asked)
    if args and isinstance(args[0], torch.Tensor):
        parsed = wrapped(*args, **kwargs)
    else:
        parsed = wrapped(device, dtype, *flags, **options)
    device = parsed[0]
    if views.frame_is_legacy(views.outside_caller()):
        device = devices.show(device)
    return (device, *parsed[1:])


_CUDA = Patch("torch:Tensor.cuda", _wrap_cuda)
PATCHES: list[Record] = [
    Patch("torch:Tensor.to", _wrap_to),
    _CUDA,
    Patch(
        "torch._subclasses.functional_tensor:FunctionalTensor.cuda",
        wrap_unless_native(_functional_cuda),
    ),
    Patch("torch.nn.utils.rnn:PackedSequence.cuda", wrap_unless_native(_packed_cuda)),
    Patch("torch._C._nn:_parse_to", wrap_unless_native(_parse_to)),
    Patch(
        "torch:Tensor.double",
        _widening(torch.float64),
        placement.float64_support,
        only_if=may_lack_float64,
    ),
    Patch(
        "torch:Tensor.cdouble",
        _widening(torch.complex128),
        placement.float64_support,
        only_if=may_lack_float64,
    ),
]
