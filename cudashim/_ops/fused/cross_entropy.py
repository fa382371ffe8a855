"""Cross entropy in float32, with no float32 copy of all the logits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn import functional as F

from ..common import note
from .routing import Operation, by_kernel, has_kernel, like

_LOGITS_AT_ONCE = 1 << 24


class Options(NamedTuple):
    smoothing: float
    scale: float  # of the logits
    z_scale: float  # of the squared log-sum-exp, which is added to the loss
    ignore_index: int
    in_place: bool  # the gradient may be written over the logits
    group: dist.ProcessGroup | None


def _strips(logits: Tensor) -> list[slice]:
    height = max(1, _LOGITS_AT_ONCE // max(1, logits.shape[1]))
    return [slice(top, top + height) for top in range(0, len(logits), height)]


class _Loss(torch.autograd.Function):
    """With a process group, each rank has an equal share of the classes."""

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, labels: Tensor, known_lse: Tensor | None, options: Options
    ) -> Any:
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


def _plain(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits, labels, reduction="none")


def _sample(logits: Tensor, labels: Tensor) -> Sequence[object]:
    classes = logits.shape[1]
    return like(logits, 3, classes, seed=1), torch.arange(3, device="cpu") * (classes - 1) // 2


_CROSS_ENTROPY = Operation("cross entropy", _plain, _sample, {"dlogits": 0})


def cross_entropy(
    call: str, logits: Tensor, labels: Tensor, known_lse: Tensor | None, options: Options
) -> tuple[Tensor, Tensor]:
    """Each row's loss, and the part of it that `z_scale` adds."""
    is_plain = options[:3] == (0, 1, 0) and options.group is None and known_lse is None
    if is_plain and has_kernel(_CROSS_ENTROPY, logits):
        places = labels.long().clamp(0, logits.shape[1] - 1)  # a kernel would read outside the row
        if (losses := by_kernel(call, _CROSS_ENTROPY, logits, places)) is not None:
            counted = (places == labels) & (labels != options.ignore_index)
            return torch.where(counted, losses, 0), torch.zeros_like(losses)
    note(call)
    return _Loss.apply(logits, labels, known_lse, options)
