"""Dtypes that only CUDA takes: integers in histc, and half precision in FFTs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..._core import state, usage
from ..._core.registry import Patch, Record, emulated
from ..._core.wrappers import Args, Kwargs, argument, with_argument, wrap_unless_native
from ..tensors import reads

_COUNTED = emulated("integers are counted by other operators")
_WIDENED = emulated("half precision is transformed in float32")
_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_WIDER = {torch.float16: torch.float32, torch.complex32: torch.complex64}
_TRANSFORMS = [
    f"{kind}fft{dims}" for kind in ("", "i", "r", "ir", "h", "ih") for dims in ("", "2", "n")
]


def _is_on_device(value: Any, dtypes: Any) -> bool:
    if not isinstance(value, Tensor) or value.dtype not in dtypes or state.backend is None:
        return False
    return reads.real_device(value).type == state.backend.device_type


def _into(out: Tensor | None, result: Tensor) -> Tensor:
    return result if out is None else out.resize_(result.shape).copy_(result)


def _count_integers(
    input: Tensor, bins: int = 100, min: float = 0, max: float = 0, *, out: Tensor | None = None
) -> Tensor:
    """In whole numbers throughout, as on CUDA: floats would put large values in the wrong bin."""
    if bins <= 0:
        raise RuntimeError("bins must be > 0")
    if int(min) > int(max):
        raise RuntimeError("max must be larger than min")
    values = input.flatten().long()
    # The bounds stay tensors, since a compiler cannot read a value.
    low, high = (values.new_full((), int(bound)) for bound in (min, max))
    if int(min) == int(max) and values.numel():
        low, high = values.min(), values.max()
    is_a_point = (low == high).long()
    low, high = low - is_a_point, high + is_a_point
    inside = (values >= low) & (values <= high)
    places = ((values - low) * bins // (high - low)).clamp_(0, bins - 1)
    counts = values.new_zeros(bins).scatter_add_(0, places, inside.long())
    return _into(out, counts.to(input.dtype))


def _histc(wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs) -> Any:
    given = args if instance is None else (instance, *args)
    if not _is_on_device(argument(given, kwargs, 0, "input"), _INTEGERS):
        return wrapped(*args, **kwargs)
    usage.note("torch.histc", _COUNTED)
    return _count_integers(*given, **kwargs)


def _transform(wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs) -> Any:
    input = argument(args, kwargs, 0, "input")
    if not _is_on_device(input, _WIDER):
        return wrapped(*args, **kwargs)
    usage.note("torch.fft", _WIDENED)
    args, kwargs = with_argument(args, dict(kwargs), 0, "input", input.to(_WIDER[input.dtype]))
    out = kwargs.pop("out", None)
    result = wrapped(*args, **kwargs)
    return _into(out, result.to(torch.complex32 if result.is_complex() else torch.float16))


PATCHES: list[Record] = [
    Patch("torch:histc", wrap_unless_native(_histc)),
    Patch("torch:Tensor.histc", wrap_unless_native(_histc)),
    *(Patch(f"torch.fft:{name}", wrap_unless_native(_transform)) for name in _TRANSFORMS),
]
