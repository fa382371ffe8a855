"""aten operators that only CUDA has a kernel for, built from ones that every device has."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..._core import dispatch, private, usage
from ..._core.registry import Kernel, Record, emulated
from ..._ops.attention import strips
from . import packed_attention

if TYPE_CHECKING:
    from torch._ops import OpOverload

    from ..._backends.base import Backend

_BY_OTHERS = emulated("the device has no kernel for it, so it is built from other operators")
_BILINEAR = 0, 0, True  # with zeros outside, and corners aligned: all that cuDNN offers
_AUTOCAST = "AutocastPrivateUse1"


def _with_out_dtype(product: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def kernel(*args: Any, **kwargs: Any) -> Tensor:
        *addend, first, second, dtype = args
        widens = dtype is torch.float32 and first.dtype in (torch.float16, torch.bfloat16)
        if first.dtype != second.dtype:
            raise RuntimeError("input dtypes must be the same")
        if dtype != first.dtype and not widens:
            raise RuntimeError(
                "out_dtype must be the same as input dtype or fp32 for fp16/bf16 inputs"
            )
        return product(*(tensor.to(dtype) for tensor in (*addend, first, second)), **kwargs)

    return kernel


def _fused_dropout(
    input: Tensor, kept: float, generator: torch.Generator | None = None
) -> tuple[Tensor, Tensor]:
    mask = torch.empty_like(input, dtype=torch.uint8).bernoulli_(kept, generator=generator)
    return _masked_scale(input, mask, 1 / kept), mask


def _masked_scale(input: Tensor, mask: Tensor, scale: float) -> Tensor:
    return input * mask * scale


def _convolve(input: Tensor, weight: Tensor, bias: Tensor | None, *how: Any) -> Tensor:
    stride, padding, dilation, groups = how
    return torch.convolution(input, weight, bias, stride, padding, dilation, False, [0], groups)


def _cudnn_convolution(input: Tensor, weight: Tensor, *how: Any) -> Tensor:
    padding, stride, dilation, groups = how[:4]
    return _convolve(input, weight, None, stride, padding, dilation, groups)


def _cudnn_convolution_transpose(input: Tensor, weight: Tensor, *how: Any) -> Tensor:
    padding, extra, stride, dilation, groups = how[:5]
    return torch.convolution(input, weight, None, stride, padding, dilation, True, extra, groups)


def _cudnn_convolution_add_relu(
    input: Tensor, weight: Tensor, addend: Tensor, alpha: float | None, *rest: Any
) -> Tensor:
    return _convolve(input, weight, *rest).add_(addend, alpha=1 if alpha is None else alpha).relu_()


def _cudnn_grid_sampler_backward(input: Tensor, grid: Tensor, grad: Tensor) -> Any:
    return torch.ops.aten.grid_sampler_2d_backward(grad, input, grid, *_BILINEAR, [True, True])


_KERNELS: dict[str, Callable[..., Any]] = {
    **strips.KERNELS,
    **packed_attention.KERNELS,
    "_fused_dropout": _fused_dropout,
    "_masked_scale": _masked_scale,
    "cudnn_convolution": _cudnn_convolution,
    "cudnn_convolution_transpose": _cudnn_convolution_transpose,
    "cudnn_convolution_relu": lambda *args: _convolve(*args).relu_(),
    "cudnn_convolution_add_relu": _cudnn_convolution_add_relu,
    "cudnn_grid_sampler": lambda input, grid: torch.grid_sampler_2d(input, grid, *_BILINEAR),
    "cudnn_grid_sampler_backward": _cudnn_grid_sampler_backward,
}
for _name in ("mm", "addmm", "bmm", "baddbmm"):
    _product = _with_out_dtype(getattr(torch, _name))
    _KERNELS[f"{_name}.dtype"] = _KERNELS[f"{_name}.dtype_out"] = _product


def _lacks(name: str, backend: Backend) -> bool:
    keys = dispatch.own_key(), "CompositeExplicitAutograd", "CompositeImplicitAutograd"
    is_served = any(dispatch.has_kernel(name, key) for key in keys)
    return private.dispatch_has_kernel(name) and not is_served


def _run(function: Callable[..., Any], op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    usage.note(f"torch.ops.{op}", _BY_OTHERS)
    with private.DisableAutocast():
        return function(*args, **kwargs)


def _casts_down(op: OpOverload, input: Tensor, weight: Tensor, *how: Any) -> Any:
    dtype = torch.get_autocast_dtype(input.device.type)
    operands = [t if t.dtype is torch.float64 else t.to(dtype) for t in (input, weight)]
    with private.DisableAutocast():
        return op(*operands, *how)


def _lacks_autocast(name: str, backend: Backend) -> bool:
    is_plugin = backend.device_type == private.get_privateuse1_backend_name()
    return is_plugin and not dispatch.has_kernel(name, _AUTOCAST)


PATCHES: list[Record] = [
    Kernel(
        f"aten::{name}",
        None,
        functools.partial(_run, function),
        only_if=functools.partial(_lacks, f"aten::{name}"),
    )
    for name, function in _KERNELS.items()
]
PATCHES += [
    Kernel(name, _AUTOCAST, _casts_down, only_if=functools.partial(_lacks_autocast, name))
    for name in ("aten::cudnn_convolution", "aten::cudnn_convolution_transpose")
]
