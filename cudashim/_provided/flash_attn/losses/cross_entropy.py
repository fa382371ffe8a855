"""Cross entropy as a module."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

from cudashim._ops.common import is_off_device

from ..ops.triton.cross_entropy import cross_entropy_loss as cross_entropy_loss

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup


class CrossEntropyLoss(nn.Module):
    def __init__(
        self,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
        logit_scale: float = 1.0,
        lse_square_scale: float = 0.0,
        inplace_backward: bool = False,
        process_group: ProcessGroup | None = None,
        return_z_loss: bool = False,
    ) -> None:
        if reduction not in ("mean", "none", "sum"):
            raise NotImplementedError("Only support reduction = 'mean' or 'none' or 'sum'")
        super().__init__()
        self.ignore_index, self.reduction = ignore_index, reduction
        self.label_smoothing, self.logit_scale = label_smoothing, logit_scale
        self.lse_square_scale, self.return_z_loss = lse_square_scale, return_z_loss
        self.inplace_backward, self.process_group = inplace_backward, process_group

    def forward(self, input: Tensor, target: Tensor, precomputed_lse: Tensor | None = None) -> Any:
        assert not is_off_device(input) and not is_off_device(target), "Only support CUDA tensors"
        scales = (self.label_smoothing, self.logit_scale, self.lse_square_scale)
        rest = (self.ignore_index, self.inplace_backward, self.process_group)
        loss, z_loss = cross_entropy_loss(input, target, precomputed_lse, *scales, *rest)
        if self.reduction != "none":
            count = (target != self.ignore_index).sum() if self.reduction == "mean" else 1
            loss, z_loss = loss.sum() / count, z_loss.sum() / count
        return (loss, z_loss) if self.return_z_loss else loss
