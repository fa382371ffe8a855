"""flash-attention's separately built cross entropy extension. Labels out of range hit no class."""

from __future__ import annotations

import torch
from torch import Tensor

from cudashim._ops.common import note


def _places(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    places = labels.long().clamp(0, logits.shape[1] - 1)
    return places[:, None], (places == labels)[:, None]


@torch.no_grad()
def forward(
    input: Tensor, labels: Tensor, smoothing: float, total_classes: int = -1
) -> list[Tensor]:
    """Each row's loss and log-sum-exp."""
    note("xentropy_cuda_lib.forward")
    logits = input.float()
    lse, (places, in_range) = logits.logsumexp(1), _places(logits, labels)
    losses = torch.where(in_range, lse[:, None] - logits.gather(1, places), 0)[:, 0]
    if smoothing:
        mean = logits.sum(1) / (total_classes if total_classes > 0 else logits.shape[1])
        losses = losses.lerp(lse - mean, smoothing)
    return [losses, lse]


@torch.no_grad()
def backward(
    grad_loss: Tensor,
    logits: Tensor,
    max_log_sum_exp: Tensor,
    labels: Tensor,
    smoothing: float,
    inplace: bool,
    total_classes: int = -1,
) -> Tensor:
    places, in_range = _places(logits, labels)
    grad = (logits.float() - max_log_sum_exp[:, None]).exp_()
    grad.scatter_add_(1, places, in_range.float() * (smoothing - 1))
    grad.sub_(smoothing / (total_classes if total_classes > 0 else logits.shape[1]))
    grad.mul_(grad_loss[:, None])
    return logits.data.copy_(grad) if inplace else grad.to(logits.dtype)
