"""torchvision's stand-ins for layers that could not take an empty batch.

DETR's family imports them when `float(torchvision.__version__[:3]) < 0.7`, which has been true
again since 0.10.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import torch
from torch import Tensor

from ..records import Module, Name, Retired, given, living_at

_MISC = "torchvision.ops.misc"


@functools.cache
def _new_empty_function() -> Any:
    class _NewEmptyTensorOp(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, x: Tensor, new_shape: list[int]) -> Tensor:
            context.shape = x.shape
            return x.new_empty(new_shape)

        @staticmethod
        def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
            return _new_empty_tensor(gradient, context.shape), None

    return living_at(_MISC, _NewEmptyTensorOp)


def _new_empty_tensor(x: Tensor, shape: list[int]) -> Tensor:
    return _new_empty_function().apply(x, shape)  # type: ignore[no-any-return]


def _output_size(
    dim: int, input: Tensor, size: list[int] | None, scale_factor: float | None
) -> list[int]:
    if (size is None) == (scale_factor is None):
        raise ValueError("only one of size or scale_factor should be defined")
    if scale_factor is None:
        return size  # type: ignore[return-value]
    return [math.floor(length * scale_factor) for length in input.shape[2 : 2 + dim]]


def _layer(name: str) -> Any:
    """Today's layers take an empty batch themselves."""
    return living_at(_MISC, type(name, (getattr(torch.nn, name),), {}))


RETIRED: list[Retired] = [
    Name(f"{_MISC}:_NewEmptyTensorOp", "torchvision 0.5", _new_empty_function),
    given(f"{_MISC}:_output_size", "torchvision 0.7", _output_size),
    given("torchvision.ops:_new_empty_tensor", "torchvision 0.9", _new_empty_tensor),
    Module(
        "torchvision.ops.new_empty_tensor",
        "torchvision 0.9",
        lambda: {"_new_empty_tensor": _new_empty_tensor},
    ),
    *(
        Name(f"{_MISC}:{name}", "torchvision 0.11", functools.partial(_layer, name))
        for name in ("Conv2d", "ConvTranspose2d", "BatchNorm2d")
    ),
]
