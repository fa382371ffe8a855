"""SyncBatchNorm in plain operators, for the backends on which torch refuses it."""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist

from ..._core.registry import Patch, Record
from ..._core.wrappers import Args, Kwargs, argument, wrap_unless_native


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: torch.Tensor, group: Any) -> torch.Tensor:
        ctx.group = group
        total = values.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None]:
        return _SumOverRanks.apply(grad, ctx.group), None


def _normalize(layer: torch.nn.SyncBatchNorm, input: torch.Tensor, group: Any) -> torch.Tensor:
    layer._check_input_dim(input)
    values = input.to(torch.promote_types(input.dtype, torch.float32))
    dims, shape = [0, *range(2, input.dim())], [1, -1, *[1] * (input.dim() - 2)]
    local_count = values.new_full((1,), input.numel() // input.shape[1])
    sums = _SumOverRanks.apply(torch.cat([values.sum(dims), local_count]), group)
    count = sums[-1].detach()
    mean = sums[:-1] / count
    centred = values - mean.view(shape)
    variance = _SumOverRanks.apply(centred.square().sum(dims), group) / count
    if (
        layer.running_mean is not None
        and layer.running_var is not None
        and layer.num_batches_tracked is not None
    ):
        with torch.no_grad():
            layer.num_batches_tracked += 1
            momentum = (
                1 / int(layer.num_batches_tracked) if layer.momentum is None else layer.momentum
            )
            layer.running_mean.lerp_(mean.to(layer.running_mean.dtype), momentum)
            layer.running_var.lerp_(
                (variance * count / (count - 1)).to(layer.running_var.dtype), momentum
            )
    output = centred * (variance + layer.eps).rsqrt().view(shape)
    if layer.weight is not None:
        output = output * layer.weight.view(shape)
    return (output if layer.bias is None else output + layer.bias.view(shape)).to(input.dtype)


def _forward(wrapped: Any, layer: Any, args: Args, kwargs: Kwargs) -> Any:
    """torch's own refuses a device with no kernels for it."""
    group = layer.process_group
    if not (layer.training and dist.is_initialized() and dist.get_world_size(group) > 1):
        return wrapped(*args, **kwargs)
    return _normalize(layer, argument(args, kwargs, 0, "input"), group or dist.group.WORLD)


PATCHES: list[Record] = [
    Patch(
        "torch.nn:SyncBatchNorm.forward",
        wrap_unless_native(_forward),
        only_if=lambda backend: dist.is_available() and not backend.has_sync_batch_norm,
    ),
]
