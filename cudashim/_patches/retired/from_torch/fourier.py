"""Fourier transforms from before complex tensors: a complex number is a last axis of two."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from ...._core import ledger, views
from ..records import Call, Change, Retired, given
from ..serving import audience
from .shorthands import restored

_PYTHON_SIDE = ("torch.functional", "torch._tensor")


def _as_complex(pairs: Tensor) -> Tensor:
    if pairs.dim() == 0 or pairs.size(-1) != 2:
        raise RuntimeError(
            "Expected an input tensor with a last dimension of size 2 representing real + "
            f"imaginary components, but got input of size {list(pairs.shape)}"
        )
    return torch.complex(pairs[..., 0], pairs[..., 1])


def _as_pairs(values: Tensor) -> Tensor:
    return torch.view_as_real(values.resolve_conj()).contiguous()


def _options(signal: Tensor, signal_ndim: int, normalized: bool) -> dict[str, Any]:
    if not 1 <= signal_ndim <= 3:
        raise RuntimeError(
            f"Expected signal_ndim to be 1, 2, or 3, but got signal_ndim={signal_ndim}"
        )
    if signal.dim() < signal_ndim:
        raise RuntimeError(
            f"Given signal_ndim={signal_ndim}, expected an input tensor of at least that many "
            f"signal dimensions, but got {list(signal.shape)}"
        )
    return {"dim": tuple(range(-signal_ndim, 0)), "norm": "ortho" if normalized else "backward"}


def fft(input: Tensor, signal_ndim: int, normalized: bool = False) -> Tensor:
    signal = _as_complex(input)
    return _as_pairs(torch.fft.fftn(signal, **_options(signal, signal_ndim, normalized)))


def ifft(input: Tensor, signal_ndim: int, normalized: bool = False) -> Tensor:
    spectrum = _as_complex(input)
    return _as_pairs(torch.fft.ifftn(spectrum, **_options(spectrum, signal_ndim, normalized)))


def rfft(
    input: Tensor, signal_ndim: int, normalized: bool = False, onesided: bool = True
) -> Tensor:
    if not input.is_floating_point():
        raise RuntimeError(f"Expected an input tensor of floating types, but got {input.dtype}")
    transform = torch.fft.rfftn if onesided else torch.fft.fftn
    return _as_pairs(transform(input, **_options(input, signal_ndim, normalized)))


def irfft(
    input: Tensor,
    signal_ndim: int,
    normalized: bool = False,
    onesided: bool = True,
    signal_sizes: Sequence[int] | None = (),
) -> Tensor:
    spectrum = _as_complex(input)
    options = _options(spectrum, signal_ndim, normalized)
    *outer, last = spectrum.shape[-signal_ndim:]
    lengths = (2 * last - 1, 2 * last - 2) if onesided else (last,)  # the odd one is the default
    sizes = list(signal_sizes or (*outer, lengths[0]))
    if sizes[:-1] != outer or sizes[-1] not in lengths:
        raise RuntimeError(
            f"Expected given signal_sizes={sizes} to have same shape with input at signal "
            f"dimensions, but got input of size {list(input.shape)}"
        )
    if onesided:
        return torch.fft.irfftn(spectrum, sizes, **options).contiguous()
    # The values came from the first half alone, while the gradient reached both halves.
    signal = torch.fft.irfftn(spectrum.detach(), sizes, **options)
    if spectrum.requires_grad:
        whole = torch.fft.ifftn(spectrum, **options).real
        signal = signal + (whole - whole.detach())
    return signal.contiguous()


def _stft_as_pairs(today: Callable[..., Tensor], input: Tensor, *arguments: Any) -> Tensor:
    """`torch.stft` has padded the signal, and passes everything by position."""
    window, return_complex = arguments[3], arguments[6]
    if (
        return_complex is not None
        or input.is_complex()
        or (window is not None and window.is_complex())
    ):
        return NotImplemented
    return torch.view_as_real(today(input, *arguments[:6], True, *arguments[7:]))


def _istft_of_pairs(
    today: Callable[..., Tensor], input: Tensor, *args: Any, **kwargs: Any
) -> Tensor:
    if not (isinstance(input, Tensor) and input.is_floating_point() and input.shape[-1:] == (2,)):
        return NotImplemented
    return today(_as_complex(input), *args, **kwargs)


def _make_callable(module: ModuleType, record: Change) -> None:
    """`torch.fft` was a function, and is now a module. It becomes both."""

    def __call__(self: ModuleType, *args: Any, **kwargs: Any) -> Tensor:
        if not audience.is_served(views.caller(), record):
            raise TypeError("'module' object is not callable")
        audience.account(record)
        return fft(*args, **kwargs)

    def __reduce__(self: ModuleType) -> tuple[Any, ...]:  # cloudpickle knows only plain modules
        return importlib.import_module, (self.__name__,)

    previous = type(module)
    members = {"__call__": __call__, "__reduce__": __reduce__, "__module__": previous.__module__}
    module.__class__ = type(previous.__name__, (previous,), members)
    ledger.on_undo(lambda: object.__setattr__(module, "__class__", previous))


RETIRED: list[Retired] = [
    Change("torch.fft", "torch 1.8", "as a function", _make_callable),
    given("torch:Tensor.fft", "torch 1.8", fft),
    *restored("ifft", "torch 1.8", ifft),
    *restored("rfft", "torch 1.8", rfft),
    *restored("irfft", "torch 1.8", irfft),
    Call("torch._VF:stft", "torch 2.0", "without `return_complex`", _stft_as_pairs, _PYTHON_SIDE),
    Call("torch._VF:istft", "torch 2.0", "of real pairs", _istft_of_pairs, _PYTHON_SIDE),
]
