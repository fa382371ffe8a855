"""Cross entropy in float32."""

from __future__ import annotations

from torch import Tensor
from torch.distributed import ProcessGroup

from cudashim._ops.fused.cross_entropy import Options, cross_entropy


def cross_entropy_loss(
    logits: Tensor,
    labels: Tensor,
    precomputed_lse: Tensor | None = None,
    label_smoothing: float = 0.0,
    logit_scale: float = 1.0,
    lse_square_scale: float = 0.0,
    ignore_index: int = -100,
    inplace_backward: bool = False,
    process_group: ProcessGroup | None = None,
) -> tuple[Tensor, Tensor]:
    """Each row's loss, and the part of it that `lse_square_scale` adds."""
    assert logit_scale > 0, "logit_scale must be positive"
    assert logits.ndim == 2 and labels.shape == logits.shape[:1], "one label is needed for each row"
    scales = (label_smoothing, logit_scale, lse_square_scale)
    options = Options(*scales, ignore_index, inplace_backward, process_group)
    call = "flash_attn.losses.cross_entropy"
    return cross_entropy(call, logits, labels, precomputed_lse, options)
