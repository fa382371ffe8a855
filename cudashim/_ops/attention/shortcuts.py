"""Remember which kinds of call came down to one plain call of SDPA, and make that call at once.

Routing takes a third as long as the kernel does for a short sequence, or for one query.
"""

from __future__ import annotations

from collections.abc import Hashable

import torch
from torch import Tensor
from torch.nn import functional as F

from ..._core import state
from . import sdpa
from .problem import Rule

_MOST = 4096
_known: dict[Hashable, tuple[str, bool, float | None, bool]] = {}
state.on_reset(_known.clear)


def key_for(q: Tensor, k: Tensor, v: Tensor, rule: Rule) -> Hashable | None:
    """What routing depends on. Of the keys' number, that is only its size and how it compares."""
    if rule.left is not None or rule.right or rule.deterministic:
        return None
    if rule.bias is not None or rule.slopes is not None:
        return None
    shape = q.shape
    _, keys, key_heads, value_dim = v.shape
    trains = (q.requires_grad or k.requires_grad or v.requires_grad) and torch.is_grad_enabled()
    lengths = keys.bit_length(), keys > shape[1], keys < shape[1]
    return shape, key_heads, value_dim, lengths, q.dtype, q.get_device(), trains, rule


def remember(key: Hashable, q: Tensor, k: Tensor, v: Tensor, rule: Rule) -> None:
    """For a call that SDPA has computed."""
    rule = rule.loosened(q.shape[1], k.shape[1])
    if (options := sdpa.plain_options(q, k, v, rule)) is not None:
        if len(_known) >= _MOST:
            _known.clear()
        _known[key] = q.device.type, *options


def take(key: Hashable, q: Tensor, k: Tensor, v: Tensor, rule: Rule) -> Tensor | None:
    if (known := _known.get(key)) is None:
        return None
    device_type, is_causal, scale, grouped = known
    if torch.is_autocast_enabled(device_type) and torch.get_autocast_dtype(device_type) != q.dtype:
        return None  # it would cast the inputs
    return F.scaled_dot_product_attention(
        q.transpose(1, 2),
        k.transpose(1, 2),
        v.transpose(1, 2),
        None,
        rule.dropout,
        is_causal,
        scale=scale,
        enable_gqa=grouped,
    ).transpose(1, 2)
