"""SyncBatchNorm on the backends where torch refuses it, over the operators in `_ops/`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist

from ..._core import private
from ..._core.registry import Kernel, Patch, Record
from ..._core.wrappers import Args, Kwargs, argument, wrap_unless_native
from ..._ops import batch_norm

if TYPE_CHECKING:
    from ..._backends.base import Backend


def _forward(
    wrapped: Callable[..., torch.Tensor], layer: torch.nn.SyncBatchNorm, args: Args, kwargs: Kwargs
) -> torch.Tensor:
    """Call torch's autograd function, without the layer's check of the device type."""
    group = layer.process_group
    if not (layer.training and dist.is_initialized() and dist.get_world_size(group) > 1):
        return wrapped(*args, **kwargs)
    input = argument(args, kwargs, 0, "input")
    layer._check_input_dim(input)
    momentum, running = layer.momentum, (layer.running_mean, layer.running_var)
    if layer.track_running_stats and layer.num_batches_tracked is not None:
        layer.num_batches_tracked += 1
        momentum = 1 / int(layer.num_batches_tracked) if momentum is None else momentum
    return private.SyncBatchNorm.apply(
        *(input, layer.weight, layer.bias),
        *(running if layer.track_running_stats else (None, None)),
        *(layer.eps, momentum or 0.0, group or dist.group.WORLD, dist.get_world_size(group)),
    )


def _is_refused(backend: Backend) -> bool:
    return dist.is_available() and not backend.has_sync_batch_norm


def _as_kernel(function: Callable[..., Any]) -> Kernel:
    name = f"aten::{function.__name__}"
    return Kernel(name, None, lambda op, *args: function(*args), only_if=_is_refused)


PATCHES: list[Record] = [
    Patch("torch.nn:SyncBatchNorm.forward", wrap_unless_native(_forward), only_if=_is_refused),
    *map(_as_kernel, batch_norm.KERNELS),
]
