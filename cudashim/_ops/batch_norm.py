"""The operators behind SyncBatchNorm, which have no CPU kernels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _wide(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _other_dims(input: Tensor) -> list[int]:
    return [0, *range(2, input.dim())]


def _per_channel(values: Tensor, input: Tensor) -> Tensor:
    return values.reshape(1, -1, *[1] * (input.dim() - 2))


def batch_norm_stats(input: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(_wide(input), _other_dims(input), correction=0)
    return mean, (variance + eps).rsqrt()


def batch_norm_gather_stats_with_counts(
    input: Tensor,
    mean: Tensor,
    invstd: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor,
) -> tuple[Tensor, Tensor]:
    counts = counts.to(mean.dtype).reshape(-1, 1)
    total = counts.sum()
    joint_mean = (mean * counts).sum(0) / total
    variances = torch.where(counts > 0, invstd.pow(-2) - eps, 0)
    squares = ((variances + (mean - joint_mean) ** 2) * counts).sum(0)
    for running, value in ((running_mean, joint_mean), (running_var, squares / (total - 1))):
        if running is not None:
            running.copy_((1 - momentum) * running + momentum * value)
    return joint_mean, (squares / total + eps).rsqrt()


def batch_norm_gather_stats(input: Tensor, mean: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    *shared, count = rest
    return batch_norm_gather_stats_with_counts(
        input, mean, *shared, mean.new_full((len(mean),), count)
    )  # type: ignore[call-arg]


def batch_norm_elemt(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    invstd: Tensor,
    eps: float,
) -> Tensor:
    scale = invstd if weight is None else invstd * weight
    output = (input - _per_channel(mean, input)) * _per_channel(scale, input)
    return (output if bias is None else output + _per_channel(bias, input)).to(input.dtype)


def batch_norm_backward_reduce(
    grad_out: Tensor,
    input: Tensor,
    mean: Tensor,
    invstd: Tensor,
    weight: Tensor | None,
    *wanted: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    sum_dy = _wide(grad_out).sum(_other_dims(input))
    sum_dy_xmu = (grad_out * (input - _per_channel(mean, input))).sum(_other_dims(input))
    dtype = sum_dy.dtype if weight is None else weight.dtype
    return sum_dy, sum_dy_xmu, (sum_dy_xmu * invstd).to(dtype), sum_dy.to(dtype, copy=True)


def batch_norm_backward_elemt(
    grad_out: Tensor,
    input: Tensor,
    mean: Tensor,
    invstd: Tensor,
    weight: Tensor | None,
    sum_dy: Tensor,
    sum_dy_xmu: Tensor,
    count: Tensor,
) -> Tensor:
    total = count.sum()
    centred = input - _per_channel(mean, input)
    grad = (
        grad_out
        - _per_channel(sum_dy / total, input)
        - centred * _per_channel(invstd**2 * sum_dy_xmu / total, input)
    )
    return (grad * _per_channel(invstd if weight is None else invstd * weight, input)).to(
        input.dtype
    )


KERNELS: tuple[Callable[..., Any], ...] = (
    batch_norm_stats,
    batch_norm_gather_stats,
    batch_norm_gather_stats_with_counts,
    batch_norm_elemt,
    batch_norm_backward_reduce,
    batch_norm_backward_elemt,
)
