"""Rotary position embeddings. The functions whose names end in an underscore work in place."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from .._releases import is_before
from ..ops.triton.rotary import apply_rotary as apply_rotary
from ..ops.triton.rotary import overwrite, rotated, with_gradient

if TYPE_CHECKING:
    from torch.types import Device

_Turn = Callable[[Tensor, int], Tensor]  # forwards with 1, and back with -1


class _InPlace(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, turn: _Turn) -> Tensor:
        ctx.turn = turn
        overwrite(x, turn(x, 1))
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return ctx.turn(grad, -1), None


def _in_place(x: Tensor, turn: _Turn) -> Tensor:
    """The result has the gradient. As with the kernel, `x` changes without autograd's knowing."""
    if not torch.compiler.is_compiling():
        return _InPlace.apply(x, turn)
    out = turn(x, 1)
    with torch.no_grad():  # or a leaf would be refused
        x.copy_(out)
    return out


def rotate_half(x: Tensor, interleaved: bool = False) -> Tensor:
    axis, pairs = (-1, (-1, 2)) if interleaved else (-2, (2, -1))
    a, b = x.unflatten(-1, pairs).unbind(axis)
    return torch.stack((-b, a), axis).flatten(-2)


def apply_rotary_emb_torch(
    x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False
) -> Tensor:
    return rotated(x.to(torch.promote_types(x.dtype, cos.dtype)), cos, sin, interleaved)


def apply_rotary_emb(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: bool = False,
    inplace: bool = False,
    seqlen_offsets: int | Tensor = 0,
    cu_seqlens: Tensor | None = None,
    max_seqlen: int | None = None,
) -> Tensor:
    def turn(x: Tensor, way: int) -> Tensor:
        where = (seqlen_offsets, cu_seqlens, max_seqlen)
        return with_gradient(x, cos, sin if way > 0 else -sin, *where, interleaved)

    return _in_place(x, turn) if inplace else turn(x, 1)


apply_rotary_emb_func = apply_rotary_emb


class ApplyRotaryEmb:
    apply = staticmethod(apply_rotary_emb)


def _turn_heads(
    packed: Tensor, parts: list[tuple[int, Tensor, Tensor]], interleaved: bool, offsets: Any
) -> Tensor:
    """Each part is a number of heads, with their tables. The heads after those are values."""
    sizes = [heads for heads, _, _ in parts]

    def turn(x: Tensor, way: int) -> Tensor:
        heads = x.flatten(2, -2)
        *moving, values = heads.split([*sizes, heads.shape[2] - sum(sizes)], 2)
        turned = [
            apply_rotary_emb(part, cos, sin if way > 0 else -sin, interleaved, False, offsets)
            for part, (_, cos, sin) in zip(moving, parts, strict=True)
        ]
        return torch.cat([*turned, values], 2).view(x.shape)

    return _in_place(packed, turn)


def apply_rotary_emb_qkv_(
    qkv: Tensor,
    cos: Tensor,
    sin: Tensor,
    cos_k: Tensor | None = None,
    sin_k: Tensor | None = None,
    interleaved: bool = False,
    seqlen_offsets: int | Tensor = 0,
    num_heads_q: int | None = None,
) -> Tensor:
    """qkv is (batch, length, 3, heads, dim), or has the three kinds of head along one axis."""
    if qkv.ndim == 5:
        assert qkv.shape[2] == 3, "qkv must be (batch, seqlen, 3, nheads, headdim)"
        num_heads_q = num_heads_k = qkv.shape[3]
    else:
        assert qkv.ndim == 4 and num_heads_q is not None, "a 4-D qkv needs num_heads_q"
        num_heads_k, odd = divmod(qkv.shape[2] - num_heads_q, 2)
        assert not odd, "qkv must have as many key heads as value heads"
    keys = (num_heads_k, cos if cos_k is None else cos_k, sin if sin_k is None else sin_k)
    return _turn_heads(qkv, [(num_heads_q, cos, sin), keys], interleaved, seqlen_offsets)


def apply_rotary_emb_kv_(
    kv: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: bool = False,
    seqlen_offsets: int | Tensor = 0,
) -> Tensor:
    assert kv.ndim == 5 and kv.shape[2] == 2, "kv must be (batch, seqlen, 2, nheads, headdim)"
    return _turn_heads(kv, [(kv.shape[3], cos, sin)], interleaved, seqlen_offsets)


class RotaryEmbedding(torch.nn.Module):
    """With `scale_base`, xPos. Programs subclass it, and read its private tables."""

    inv_freq: Tensor
    scale: Tensor | None

    def __init__(
        self,
        dim: int,
        base: float = 10000.0,
        interleaved: bool = False,
        scale_base: float | None = None,
        device: Device = None,
    ) -> None:
        super().__init__()
        self.dim, self.base = dim, float(base)
        self.interleaved, self.scale_base = interleaved, scale_base
        self.pos_idx_in_fp32 = True
        self.register_buffer("inv_freq", self._compute_inv_freq(device), persistent=False)
        decay = None if scale_base is None else (self._pairs(device) + 0.4) / 1.4
        self.register_buffer("scale", decay, persistent=False)
        self._seq_len_cached = 0
        self._cos_cached: Any = None
        self._sin_cached: Any = None
        self._cos_k_cached: Any = None
        self._sin_k_cached: Any = None

    def _pairs(self, device: Device) -> Tensor:
        return torch.arange(0, self.dim, 2, device=device, dtype=torch.float32) / self.dim

    def _compute_inv_freq(self, device: Device = None) -> Tensor:
        return 1.0 / self.base ** self._pairs(device)

    def _update_cos_sin_cache(
        self, seqlen: int, device: Device = None, dtype: torch.dtype | None = None
    ) -> None:
        cached = self._cos_cached
        if cached is not None and seqlen <= self._seq_len_cached and cached.dtype == dtype:
            if cached.device == device and not (self.training and _is_inference(cached)):
                return
        self._seq_len_cached = seqlen
        frequencies = self.inv_freq
        if self.pos_idx_in_fp32 and frequencies.dtype != torch.float32:
            frequencies = self._compute_inv_freq(device)  # Module.half() has rounded the buffer
        positions = torch.arange(seqlen, device=device, dtype=frequencies.dtype)
        angles = positions[:, None] * frequencies
        cos, sin = angles.cos(), angles.sin()
        if self.scale is not None and self.scale_base is not None:
            offsets = torch.arange(seqlen, device=self.scale.device, dtype=self.scale.dtype)
            decay = self.scale ** ((offsets[:, None] - seqlen // 2) / self.scale_base)
            self._cos_k_cached, self._sin_k_cached = (
                (cos / decay).to(dtype),
                (sin / decay).to(dtype),
            )
            cos, sin = cos * decay, sin * decay
        self._cos_cached, self._sin_cached = cos.to(dtype), sin.to(dtype)

    def forward(
        self,
        qkv: Tensor,
        kv: Tensor | None = None,
        seqlen_offset: int | Tensor = 0,
        max_seqlen: int | None = None,
        num_heads_q: int | None = None,
    ) -> Any:
        """With `kv`, the first argument holds only queries, and both are returned."""
        if max_seqlen is None and isinstance(seqlen_offset, int):
            max_seqlen = qkv.shape[1] + seqlen_offset
        if max_seqlen is not None:
            self._update_cos_sin_cache(max_seqlen, device=qkv.device, dtype=qkv.dtype)
        for_q = (self._cos_cached, self._sin_cached)
        for_k: tuple[Any, Any] = for_q
        if self.scale is not None:
            for_k = (self._cos_k_cached, self._sin_k_cached)
        if kv is None:
            tables = (*for_q, *for_k)
            return apply_rotary_emb_qkv_(qkv, *tables, self.interleaved, seqlen_offset, num_heads_q)
        q = apply_rotary_emb(qkv, *for_q, self.interleaved, True, seqlen_offset)
        return q, apply_rotary_emb_kv_(kv, *for_k, self.interleaved, seqlen_offset)


def _is_inference(tensor: Tensor) -> bool:
    return not torch.compiler.is_compiling() and tensor.is_inference()


if is_before("2.8"):
    _initialize = RotaryEmbedding.__init__

    def _initialize_as_before(
        self: RotaryEmbedding,
        dim: int,
        base: float = 10000.0,
        interleaved: bool = False,
        scale_base: float | None = None,
        pos_idx_in_fp32: bool = True,
        device: Device = None,
    ) -> None:
        _initialize(self, dim, base, interleaved, scale_base, device)
        self.pos_idx_in_fp32 = pos_idx_in_fp32

    RotaryEmbedding.__init__ = _initialize_as_before  # type: ignore[method-assign, assignment]
