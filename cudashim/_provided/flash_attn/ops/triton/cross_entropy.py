"""Cross entropy in float32, with no float32 copy of all the logits."""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from cudashim._ops.common import note

_LOGITS_AT_ONCE = 1 << 24


def _strips(logits: Tensor) -> list[slice]:
    height = max(1, _LOGITS_AT_ONCE // max(1, logits.shape[1]))
    return [slice(top, top + height) for top in range(0, len(logits), height)]


class _Loss(torch.autograd.Function):
    """With a process group, each rank has an equal share of the classes."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, labels: Tensor, known_lse: Any, options: Any) -> Any:
        smoothing, scale, z_scale, ignore_index, _, group = options
        width = logits.shape[1]
        ranks, rank = (
            (1, 0) if group is None else (dist.get_world_size(group), dist.get_rank(group))
        )
        counted, own_labels = labels != ignore_index, labels.long() - rank * width
        is_here = (own_labels >= 0) & (own_labels < width)
        places = own_labels.clamp(0, width - 1)[:, None]
        lse = logits.new_empty(len(logits), dtype=torch.float32)
        if known_lse is not None and scale == 1 and not smoothing:
            lse.copy_(known_lse)
        else:
            for rows in _strips(logits):
                lse[rows] = (logits[rows].float() * scale).logsumexp(1)
        expected = torch.where(is_here, logits.gather(1, places)[:, 0].float(), 0) * (1 - smoothing)
        if smoothing:
            expected += logits.sum(1, dtype=torch.float32) * (smoothing / (ranks * width))
        if ranks > 1:
            shares = [torch.empty_like(lse) for _ in range(ranks)]
            dist.all_gather(shares, lse, group)
            dist.all_reduce(expected, group=group)
            lse = torch.stack(shares).logsumexp(0)
        z_loss = torch.where(counted, z_scale * lse.square(), 0)
        # A label that is out of range leaves only the smoothing's share of the loss.
        weight = torch.where(is_here | (ranks > 1), 1.0, smoothing)
        ctx.save_for_backward(logits, lse, places, is_here, counted)
        ctx.options, ctx.classes = options, ranks * width
        ctx.mark_non_differentiable(z_loss)
        return torch.where(counted, weight * lse - scale * expected, 0) + z_loss, z_loss

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor, _: Tensor) -> Any:
        logits, lse, places, is_here, counted = ctx.saved_tensors
        smoothing, scale, z_scale, _, in_place, _ = ctx.options
        upstream = torch.where(counted, upstream * scale, 0)[:, None]
        at_label = is_here[:, None].float() * (smoothing - 1)
        reuses = in_place and not torch.compiler.is_compiling()
        grad = logits.data if reuses else torch.empty_like(logits)
        for rows in _strips(logits):
            row_lse = lse[rows, None]
            strip = (logits[rows].float() * scale - row_lse).exp_().mul_(1 + 2 * z_scale * row_lse)
            strip.scatter_add_(1, places[rows], at_label[rows]).sub_(smoothing / ctx.classes)
            grad[rows] = strip.mul_(upstream[rows])
        return grad, None, None, None


def cross_entropy_loss(
    logits: Tensor,
    labels: Tensor,
    precomputed_lse: Tensor | None = None,
    label_smoothing: float = 0.0,
    logit_scale: float = 1.0,
    lse_square_scale: float = 0.0,
    ignore_index: int = -100,
    inplace_backward: bool = False,
    process_group: Any = None,
) -> tuple[Tensor, Tensor]:
    """Each row's loss, and the part of it that `lse_square_scale` adds."""
    assert logit_scale > 0, "logit_scale must be positive"
    assert logits.ndim == 2 and labels.shape == logits.shape[:1], "one label is needed for each row"
    note("flash_attn.losses.cross_entropy")
    scales = (label_smoothing, logit_scale, lse_square_scale)
    options = (*scales, ignore_index, inplace_backward, process_group)
    return _Loss.apply(logits, labels, precomputed_lse, options)
