"""torch's scaled_dot_product_attention, wherever it holds no full mask or score matrix."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from cudashim._core import private

from ..common import wide, without_autocast
from .problem import MAX_SCORES, Band, Route, Rule, Runs

_MAX_MASK = 1 << 18
_HEIGHT = 256
_UNFUSED = (-1, 0)  # SDPBackend's ERROR and MATH


def _is_causal(q: Tensor, k: Tensor, rule: Rule) -> bool:
    """In SDPA's sense, which starts at the top left."""
    aligned = rule.top_left or q.shape[1] == k.shape[1]
    return aligned and rule.left is None and rule.right == 0 and rule.bias is None


def _needs_mask(q: Tensor, k: Tensor, rule: Rule) -> bool:
    return (rule.left is not None or rule.right is not None) and not _is_causal(q, k, rule)


def _needs_strips(q: Tensor, k: Tensor, rule: Rule) -> bool:
    return rule.bias is None and _needs_mask(q, k, rule) and q.shape[1] * k.shape[1] > _MAX_MASK


def _is_fused(q: Tensor, k: Tensor, v: Tensor, rule: Rule) -> bool:
    mask = rule.bias
    if mask is None and _needs_mask(q, k, rule):
        mask = q.new_empty(k.shape[1]).expand(q.shape[1], -1)  # only its shape is read
    heads_first = (q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2))
    try:
        choice = private.fused_sdp_choice(
            *heads_first,
            mask,
            rule.dropout,
            _is_causal(q, k, rule),
            enable_gqa=q.shape[2] != k.shape[2],
        )
    except RuntimeError:  # the backend has nothing to choose from
        return False
    return choice not in _UNFUSED


def _accepts(q: Tensor, k: Tensor, v: Tensor, rule: Rule, runs: Runs) -> bool:
    if runs or rule.softcap or rule.slopes is not None or rule.dropout == 1:
        return False
    if rule.bias is not None and rule.bias.dtype != q.dtype:
        return False
    if rule.dropout and _needs_strips(q, k, rule):
        return False  # a strip that is computed again would draw again
    batch, queries, heads, _ = q.shape
    if batch * heads * queries * k.shape[1] <= MAX_SCORES // 4:
        return True
    if heads != k.shape[2]:
        k, v = (t[:, :, :1].expand(-1, -1, heads, -1) for t in (k, v))
    return _is_fused(q, k, v, rule)


def _scale(q: Tensor, rule: Rule) -> float | None:
    """Before SDK 4.2, MUSA's kernel takes none."""
    return None if rule.has_usual_scale(q.shape[3]) else rule.scale


def _call(q: Tensor, k: Tensor, v: Tensor, rule: Rule, mask: Tensor | None) -> Tensor:
    return F.scaled_dot_product_attention(
        q.transpose(1, 2),
        k.transpose(1, 2),
        v.transpose(1, 2),
        mask,
        rule.dropout,
        mask is None and _is_causal(q, k, rule),
        scale=_scale(q, rule),
        enable_gqa=q.shape[2] != k.shape[2],
    ).transpose(1, 2)


def plain_options(
    q: Tensor, k: Tensor, v: Tensor, rule: Rule
) -> tuple[bool, float | None, bool] | None:
    """`is_causal`, `scale` and `enable_gqa`, if those alone make SDPA compute the problem."""
    grouped = q.shape[2] != k.shape[2]
    if _needs_mask(q, k, rule) or (grouped and not _is_fused(q, k, v, rule)):
        return None
    return _is_causal(q, k, rule), _scale(q, rule), grouped


def _mask(q: Tensor, band: Band, rows: slice, columns: slice) -> Tensor | None:
    hidden = band.hidden(rows, columns, q.device)
    return None if hidden is None else ~hidden


class _InStrips(torch.autograd.Function):
    """Autograd would keep every strip's mask, and make a full-size gradient for every slice."""

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, rule: Rule) -> Tensor:
        ctx.save_for_backward(q, k, v)
        ctx.band, ctx.rule = rule.band(q.shape[1], k.shape[1]), Rule(rule.scale)
        out = q.new_empty(*q.shape[:3], v.shape[3])
        for rows, columns in ctx.band.tiles(_HEIGHT):
            mask = _mask(q, ctx.band, rows, columns)
            out[:, rows] = _call(q[:, rows], k[:, columns], v[:, columns], ctx.rule, mask)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        q, k, v = ctx.saved_tensors
        dq, dk, dv = (t.new_zeros(t.shape, dtype=wide(t.dtype)) for t in (q, k, v))
        for rows, columns in ctx.band.tiles(_HEIGHT):
            strip = (q[:, rows], k[:, columns], v[:, columns])
            a, b, c = (t.detach().requires_grad_() for t in strip)
            with torch.enable_grad(), without_autocast(q):
                out = _call(a, b, c, ctx.rule, _mask(q, ctx.band, rows, columns))
                parts = torch.autograd.grad(out, (a, b, c), grad[:, rows])
            sums = (dq[:, rows], dk[:, columns], dv[:, columns])
            for total, part in zip(sums, parts, strict=True):
                total.add_(part)
        return dq.to(q.dtype), dk.to(k.dtype), dv.to(v.dtype), None


def _compute(q: Tensor, k: Tensor, v: Tensor, rule: Rule, runs: Runs) -> Tensor:
    group = q.shape[2] // k.shape[2]
    if group > 1 and not _is_fused(q, k, v, rule):
        k, v = (t[:, :, :, None].expand(-1, -1, -1, group, -1).flatten(2, 3) for t in (k, v))
    if _needs_strips(q, k, rule):
        return _InStrips.apply(q, k, v, rule)
    if not _needs_mask(q, k, rule):
        return _call(q, k, v, rule, rule.bias)
    band = rule.band(q.shape[1], k.shape[1])
    mask = _mask(q, band, slice(0, band.queries), slice(0, band.keys))
    if rule.bias is not None:
        mask = rule.bias if mask is None else rule.bias.masked_fill(~mask, -math.inf)
    return _call(q, k, v, rule, mask)


ROUTE = Route("scaled_dot_product_attention", _accepts, _compute)
