"""Checks in `torch.nn` that have become stricter, and private methods that subclasses call."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ...._core.wrappers import argument, with_argument
from ..records import Call, Retired, given

_LAYERS = ("torch.nn",)


def _cross_entropy_by_count(
    today: Callable[..., Tensor], input: Tensor, target: Tensor, *args: Any, **kwargs: Any
) -> Tensor:
    """The two needed only as many elements, as a discriminator's (N, 1) and its labels' (N,)."""
    if input.shape == target.shape or input.numel() != target.numel():
        return NotImplemented
    return today(input, target.reshape(input.shape), *args, **kwargs)


def _ranking_broadcast(
    today: Callable[..., Tensor],
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    *args: Any,
    **kwargs: Any,
) -> Tensor:
    if input1.dim() == input2.dim() == target.dim():
        return NotImplemented
    return today(*torch.broadcast_tensors(input1, input2, target), *args, **kwargs)


def _triplets_without_margin(today: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    if argument(args, kwargs, 3, "margin") != 0:
        return NotImplemented
    args, kwargs = with_argument(args, kwargs, 3, "margin", 5e-324)  # the least that is allowed
    return today(*args, **kwargs)


def _triplet_layer_without_margin(
    today: Callable[..., None], layer: Any, *args: Any, **kwargs: Any
) -> None:
    if argument(args, kwargs, 0, "margin") != 0:
        return NotImplemented
    args, kwargs = with_argument(args, kwargs, 0, "margin", 1.0)
    today(layer, *args, **kwargs)
    layer.margin = 0.0


def _train_by_truth(today: Callable[..., nn.Module], module: nn.Module, mode: object) -> nn.Module:
    return NotImplemented if isinstance(mode, bool) else today(module, bool(mode))


def _with_plain_sizes(today: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    """Sizes worked out with NumPy are integers of its own."""

    def plain(value: Any) -> Any:
        is_foreign = isinstance(value, numbers.Integral) and not isinstance(value, int)
        return int(value) if is_foreign else value

    if all(plain(value) is value for value in (*args, *kwargs.values())):
        return NotImplemented
    today(*map(plain, args), **{name: plain(value) for name, value in kwargs.items()})


def _list_of_parameters(today: Callable[..., None], holder: nn.Module, *, parameters: Any) -> None:
    today(holder, parameters)


def _padding_by_own_rank(
    today: Callable[..., list[int]],
    layer: nn.Module,
    input: Tensor,
    output_size: list[int] | None,
    stride: list[int],
    padding: list[int],
    kernel_size: list[int],
    dilation: Any = None,
) -> list[int]:
    if isinstance(dilation, int):  # today's `num_spatial_dims`
        return NotImplemented
    return today(layer, input, output_size, stride, padding, kernel_size, len(stride), dilation)


def conv2d_forward(self: nn.Conv2d, input: Tensor, weight: Tensor) -> Tensor:
    return self._conv_forward(input, weight, self.bias)


def _specify_ddp_gpu_num(self: Any, gpu_size: int) -> None:
    if gpu_size > 1:
        raise ValueError("SyncBatchNorm is only supported for DDP with single GPU per process")
    self.ddp_gpu_size = gpu_size


def _soft_targets(today: object, distribution: Any, value: Tensor) -> Tensor:
    """Autoencoders score grey pixels under a Bernoulli, which nothing used to check."""
    if not isinstance(value, Tensor) or not bool(((value >= 0) & (value <= 1)).all()):
        return NotImplemented
    logits, value = torch.broadcast_tensors(distribution.logits, value)
    return -nn.functional.binary_cross_entropy_with_logits(logits, value, reduction="none")


_F = "torch.nn.functional:"
RETIRED: list[Retired] = [
    Call(
        f"{_F}binary_cross_entropy",
        "torch 1.7",
        "with a target of another shape",
        _cross_entropy_by_count,
        _LAYERS,
    ),
    Call(
        f"{_F}margin_ranking_loss", "torch 1.11", "of different ranks", _ranking_broadcast, _LAYERS
    ),
    Call(
        f"{_F}triplet_margin_loss",
        "torch 2.4",
        "with `margin=0`",
        _triplets_without_margin,
        _LAYERS,
    ),
    Call(
        "torch.nn:TripletMarginLoss.__init__",
        "torch 2.4",
        "with `margin=0`",
        _triplet_layer_without_margin,
    ),
    Call(
        "torch.nn:RNNBase.__init__",
        "torch 2.1",
        "with NumPy's integers",
        _with_plain_sizes,
        _LAYERS,
    ),
    Call(
        "torch.nn:ParameterList.__init__", "torch 1.12", "with `parameters=`", _list_of_parameters
    ),
    Call(
        "torch.nn.modules.conv:_ConvTransposeNd._output_padding",
        "torch 1.12",
        "without `num_spatial_dims`",
        _padding_by_own_rank,
    ),
    given("torch.nn:Conv2d.conv2d_forward", "torch 1.5", conv2d_forward),
    given("torch.nn:SyncBatchNorm._specify_ddp_gpu_num", "torch 1.9", _specify_ddp_gpu_num),
    Call("torch.nn:Module.train", "torch 1.9", "with a mode that is no bool", _train_by_truth),
    Call(
        "torch.distributions:Bernoulli.log_prob",
        "torch 1.8",
        "of fractions",
        _soft_targets,
        ("torch.distributions",),
    ),
]
