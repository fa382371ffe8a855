"""The rotation under every rotary embedding."""

from __future__ import annotations

import torch
from torch import Tensor

from cudashim._ops import fused


def rotated(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    return fused.rotated("flash_attn.layers.rotary", x, cos, sin, interleaved)


def _positions(x: Tensor, offsets: int | Tensor, cu_seqlens: Tensor | None) -> Tensor | slice:
    if cu_seqlens is None:
        if isinstance(offsets, Tensor):
            return offsets[:, None] + torch.arange(x.shape[1], device=x.device)
        return slice(offsets, offsets + x.shape[1])
    tokens = torch.arange(len(x), device=x.device, dtype=cu_seqlens.dtype)
    owners = torch.searchsorted(cu_seqlens[1:-1].contiguous(), tokens, right=True)
    own_offsets = offsets[owners] if isinstance(offsets, Tensor) else offsets
    # Tokens after the last sequence belong to none.
    return (tokens - cu_seqlens[owners] + own_offsets) * (tokens < cu_seqlens[-1])


def apply_rotary(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    seqlen_offsets: int | Tensor = 0,
    cu_seqlens: Tensor | None = None,
    max_seqlen: int | None = None,
    interleaved: bool = False,
    inplace: bool = False,
    conjugate: bool = False,
) -> Tensor:
    """Like the kernel it has no gradient: programs call it from their own autograd functions."""
    with torch.no_grad():
        sin = -sin if conjugate else sin
        out = with_gradient(x, cos, sin, seqlen_offsets, cu_seqlens, max_seqlen, interleaved)
        if not inplace:
            return out
        overwrite(x, out)
    return x


def overwrite(x: Tensor, new: Tensor) -> None:
    """As a kernel writes: autograd, which forbids this on many views, is not told."""
    (x if torch.compiler.is_compiling() else x.data).copy_(new)


def with_gradient(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    offsets: int | Tensor,
    cu_seqlens: Tensor | None,
    max_seqlen: int | None,
    interleaved: bool,
) -> Tensor:
    if cu_seqlens is None:
        batch, longest, _, _ = x.shape
    else:
        assert max_seqlen is not None, "If cu_seqlens is passed in, then max_seqlen must be passed"
        batch, longest = len(cu_seqlens) - 1, max_seqlen
    assert cos.ndim == 2 and sin.shape == cos.shape, "cos and sin must be (seqlen, rotary_dim / 2)"
    assert 2 * cos.shape[1] <= x.shape[-1], "rotary_dim must be <= headdim"
    if isinstance(offsets, Tensor):
        assert offsets.shape == (batch,), "seqlen_offsets must have one entry for each sequence"
    else:
        longest += offsets
    assert len(cos) >= longest, "seqlen_ro must be >= seqlen"
    at = _positions(x, offsets, cu_seqlens)
    return rotated(x, cos.detach()[at], sin.detach()[at], interleaved)
