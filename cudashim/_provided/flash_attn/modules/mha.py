"""Multi-head attention with its projections, under flash_attn's parameter names."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from cudashim._ops.common import refuse

from ..flash_attn_interface import flash_attn_with_kvcache
from ..layers.rotary import RotaryEmbedding
from ._inner import CrossAttention, FlashCrossAttention, FlashSelfAttention, SelfAttention

if TYPE_CHECKING:
    from torch.types import Device


def get_alibi_slopes(nheads: int) -> list[float]:
    """The ALiBi paper's: heads past a power of two take every other slope of the next power."""
    power = 1 << (nheads.bit_length() - 1)
    steps = [*range(2, 2 * power + 1, 2), *range(1, 2 * (nheads - power), 2)]
    return [2 ** (-4 * step / power) for step in steps]


class MHA(nn.Module):
    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        num_heads_kv: int | None = None,
        cross_attn: bool = False,
        qkv_proj_bias: bool = True,
        out_proj_bias: bool = True,
        dropout: float = 0.0,
        softmax_scale: float | None = None,
        causal: bool = False,
        layer_idx: int | None = None,
        dwconv: bool = False,
        rotary_emb_dim: int = 0,
        rotary_emb_base: float = 10000.0,
        rotary_emb_scale_base: float | None = None,
        rotary_emb_interleaved: bool = False,
        use_alibi: bool = False,
        window_size: tuple[int, int] = (-1, -1),
        fused_bias_fc: bool = False,
        use_flash_attn: bool = False,
        return_residual: bool = False,
        checkpointing: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if dwconv:
            refuse("flash_attn.modules.mha.MHA", "dwconv is not provided", "Pass dwconv=False.")
        self.embed_dim, self.num_heads = embed_dim, num_heads
        self.num_heads_kv, self.head_dim = num_heads_kv or num_heads, embed_dim // num_heads
        self.cross_attn, self.causal, self.layer_idx = cross_attn, causal, layer_idx
        self.rotary_emb_dim, self.use_flash_attn, self.dwconv = (
            rotary_emb_dim,
            use_flash_attn,
            False,
        )
        self.return_residual, self.checkpointing = return_residual, checkpointing
        assert num_heads % self.num_heads_kv == 0, "num_heads must be divisible by num_heads_kv"
        assert embed_dim % num_heads == 0, "embed_dim must be divisible by num_heads"
        assert use_flash_attn or not use_alibi, "ALiBi code path requires flash_attn"
        assert use_flash_attn or tuple(window_size) == (-1, -1), "a window requires flash_attn"

        if rotary_emb_dim > 0:
            assert not cross_attn, "MHA with rotary embedding does not support cross-attention yet"
            how = (rotary_emb_base, rotary_emb_interleaved, rotary_emb_scale_base)
            self.rotary_emb = RotaryEmbedding(rotary_emb_dim, *how, device=device)
        kv_dim = 2 * self.num_heads_kv * self.head_dim
        if cross_attn:
            self.Wq = nn.Linear(embed_dim, embed_dim, qkv_proj_bias, device, dtype)
            self.Wkv = nn.Linear(embed_dim, kv_dim, qkv_proj_bias, device, dtype)
        else:
            self.Wqkv = nn.Linear(embed_dim, embed_dim + kv_dim, qkv_proj_bias, device, dtype)
        kinds: Any = (SelfAttention, CrossAttention)
        options: dict[str, Any] = {}
        if use_flash_attn:
            kinds = (FlashSelfAttention, FlashCrossAttention)
            slopes = torch.tensor(get_alibi_slopes(num_heads), device=device) if use_alibi else None
            options = {"alibi_slopes": slopes, "window_size": window_size}
        self.inner_attn = kinds[0](causal, softmax_scale, dropout, **options)
        self.inner_cross_attn = kinds[1](causal, softmax_scale, dropout, **options)
        self.out_proj = nn.Linear(embed_dim, embed_dim, out_proj_bias, device, dtype)

    def allocate_inference_cache(
        self, batch_size: int, max_seqlen: int, dtype: torch.dtype | None = None
    ) -> Tensor:
        shape = (batch_size, max_seqlen, 2, self.num_heads_kv, self.head_dim)
        return self.out_proj.weight.new_empty(shape, dtype=dtype)

    def forward(
        self,
        x: Tensor,
        x_kv: Tensor | None = None,
        key_padding_mask: Tensor | None = None,
        cu_seqlens: Tensor | None = None,
        max_seqlen: int | None = None,
        mixer_subset: Any = None,
        inference_params: Any = None,
        **kwargs: Any,
    ) -> Any:
        if cu_seqlens is not None:
            assert self.use_flash_attn and not self.rotary_emb_dim and inference_params is None
            kwargs.update(cu_seqlens=cu_seqlens, max_seqlen=max_seqlen)
        if key_padding_mask is not None:
            assert not self.use_flash_attn and inference_params is None
            kwargs.update(key_padding_mask=key_padding_mask)
        q, kv = self._project(x, x_kv, mixer_subset)
        if inference_params is not None:
            context = self._decode(q, kv, inference_params)
        else:
            if self.rotary_emb_dim > 0:
                q, kv = self.rotary_emb(q, kv)
            inner, inputs = self.inner_cross_attn, [q, kv]
            if not self.cross_attn and self.num_heads == self.num_heads_kv:
                inner, inputs = self.inner_attn, [torch.cat((q.unsqueeze(-3), kv), -3)]
            if self.checkpointing:
                context = checkpoint(inner, *inputs, use_reentrant=False, **kwargs)
            else:
                context = inner(*inputs, **kwargs)
        y = self.out_proj(context.flatten(-2))
        return (y, x) if self.return_residual else y

    def _project(self, x: Tensor, x_kv: Tensor | None, subset: Any) -> tuple[Tensor, Tensor]:
        if self.cross_attn:
            q = self.Wq(x if subset is None else x[:, subset])
            kv = self.Wkv(x if x_kv is None else x_kv)
        else:
            assert x_kv is None and subset is None, "x_kv and mixer_subset need cross_attn=True"
            all_three = self.Wqkv(x)
            q, kv = all_three[..., : self.embed_dim], all_three[..., self.embed_dim :]
        return q.unflatten(-1, (-1, self.head_dim)), kv.unflatten(-1, (2, -1, self.head_dim))

    def _decode(self, q: Tensor, kv: Tensor, params: Any) -> Tensor:
        assert self.layer_idx is not None, "Generation requires layer_idx in the constructor"
        batch, start, lengths = len(q), params.seqlen_offset, params.lengths_per_sample
        offsets = start if lengths is None else lengths[:batch]
        if self.rotary_emb_dim > 0:
            q, kv = self.rotary_emb(q, kv, seqlen_offset=offsets, max_seqlen=params.max_seqlen)
        caches = params.key_value_memory_dict
        if self.layer_idx not in caches:
            size = (params.max_batch_size, params.max_seqlen)
            caches[self.layer_idx] = self.allocate_inference_cache(*size, kv.dtype)
        cache = caches[self.layer_idx].narrow(0, params.batch_size_offset, batch)
        inner = self.inner_cross_attn
        if not self.use_flash_attn or start == 0:
            cache.narrow(1, start, kv.shape[1]).copy_(kv)
            return inner(q, cache[:, : start + kv.shape[1]])
        # flash_attn's layer, too, applies its window only to the prompt.
        options = {"softmax_scale": inner.softmax_scale, "causal": inner.causal}
        if inner.alibi_slopes is not None:
            options["alibi_slopes"] = inner.alibi_slopes.float()
        keys_and_values = (cache[:, :, 0], cache[:, :, 1], kv[:, :, 0], kv[:, :, 1])
        return flash_attn_with_kvcache(q, *keys_and_values, cache_seqlens=offsets, **options)
