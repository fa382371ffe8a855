"""torch's SyncBatchNorm, with apex's extra options."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch.distributed as dist
from torch import Tensor, nn

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup


class SyncBatchNorm(nn.SyncBatchNorm):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: ProcessGroup | None = None,
        channel_last: bool = False,
        fuse_relu: bool = False,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, process_group)
        self.channel_last, self.fuse_relu = channel_last, fuse_relu

    def _specify_process_group(self, process_group: ProcessGroup) -> None:
        self.process_group = process_group

    def _specify_channel_last(self, channel_last: bool) -> None:
        self.channel_last = channel_last

    def forward(self, input: Tensor, z: Tensor | None = None) -> Tensor:
        """`z` is added before the ReLU. `channel_last` is about dimensions, not strides."""
        channels = -1 if self.channel_last else 1
        out = super().forward(input.movedim(channels, 1)).movedim(1, channels)
        if z is not None:
            out = out + z
        return out.relu() if self.fuse_relu else out


def convert_syncbn_model(
    module: nn.Module, process_group: ProcessGroup | None = None, channel_last: bool = False
) -> nn.Module:
    converted = module
    if isinstance(module, nn.modules.batchnorm._BatchNorm):
        options = (module.eps, module.momentum, module.affine, module.track_running_stats)
        converted = SyncBatchNorm(module.num_features, *options, process_group, channel_last)
        for name in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked"):
            setattr(converted, name, getattr(module, name))
    for name, child in module.named_children():
        converted.add_module(name, convert_syncbn_model(child, process_group, channel_last))
    return converted


def create_syncbn_process_group(group_size: int) -> Any:
    """This rank's group of neighbours. A size of 0 means all ranks."""
    return dist.new_subgroups(group_size)[0] if group_size else None
