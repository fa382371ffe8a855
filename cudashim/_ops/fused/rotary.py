"""The rotation under every rotary embedding."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from ..common import is_training, note, wide
from .routing import Operation, by_kernel, has_kernel, like


def _plain(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    cos, sin = (table.unsqueeze(-2).to(wide(x.dtype)) for table in (cos, sin))
    axis, pairs = (-1, (-1, 2)) if interleaved else (-2, (2, -1))
    a, b = x.unflatten(-1, pairs).unbind(axis)
    return torch.stack((a * cos - b * sin, a * sin + b * cos), axis).flatten(-2).to(x.dtype)


def _sample(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Sequence[object]:
    """With tables off the unit circle, as those of xPos and YaRN are."""
    tables = (like(cos, 5, cos.shape[1], seed=seed) for seed in (2, 3))
    clamped = (table.clamp(-1, 1) for table in tables if table is not None)
    return like(x, 2, 5, 3, x.shape[3], seed=1), *clamped, interleaved


_ROTARY = Operation("rotary", _plain, _sample, {"dx": 0})


def _by_kernel(call: str, x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor | None:
    """Kernels get (batch, length, heads, dim), and one row of each table for each position."""
    if not has_kernel(_ROTARY, x) or x.ndim < 3 or is_training(cos, sin):
        return None
    if x.ndim == 4 and cos.shape[:-1] == x.shape[1:2]:
        return by_kernel(call, _ROTARY, x, cos, sin, interleaved)
    if cos.shape[:-1] != x.shape[:-2]:
        return None
    tables = (table.flatten(0, -2) for table in (cos, sin))
    out = by_kernel(call, _ROTARY, x.flatten(0, -3)[None], *tables, interleaved)
    return None if out is None else out.reshape(x.shape)


def rotated(call: str, x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    """x is (..., length, heads, dim), and the tables are (..., length, pairs)."""
    width = 2 * cos.shape[-1]
    moving = x if width == x.shape[-1] else x[..., :width]
    turned = _by_kernel(call, moving, cos, sin, bool(interleaved))
    if turned is None:
        note(call)
        turned = _plain(moving, cos, sin, interleaved)
    return turned if moving is x else torch.cat((turned, x[..., width:]), -1)
