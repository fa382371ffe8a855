"""Attention layers with no weights of their own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from cudashim._ops.attention import Rule, attend

from .. import flash_attn_interface as flash
from .._releases import is_before

_FAR_BELOW = -10000.0  # not -inf: flash_attn's plain layers give no NaN for a row of padding
_SINCE = {"window_size": "2.3", "alibi_slopes": "2.4", "deterministic": "2.4.1"}
_OPTIONS = [name for name, release in _SINCE.items() if not is_before(release)]


class _Inner(nn.Module):
    def __init__(
        self,
        causal: bool = False,
        softmax_scale: float | None = None,
        attention_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.causal, self.softmax_scale = causal, softmax_scale
        self.drop = nn.Dropout(attention_dropout)

    def _basics(self, causal: bool | None) -> tuple[float, float | None, bool]:
        dropout_p = self.drop.p if self.training else 0.0
        return dropout_p, self.softmax_scale, self.causal if causal is None else causal


class _Flash(_Inner):
    alibi_slopes: Tensor | None

    def _keep(self, window_size: Any, alibi_slopes: Tensor | None, deterministic: bool) -> None:
        self.window_size, self.deterministic = window_size, deterministic
        self.register_buffer("alibi_slopes", alibi_slopes, persistent=False)

    def _call(self, function: Callable[..., Any], causal: bool | None, *inputs: Any) -> Tensor:
        assert inputs[0].dtype in (torch.float16, torch.bfloat16), "it takes only fp16 and bf16"
        if self.alibi_slopes is not None:
            self.alibi_slopes = self.alibi_slopes.float()  # Module.half() converts buffers
        options = {name: getattr(self, name) for name in _OPTIONS}
        return function(*inputs, *self._basics(causal), **options)


class FlashSelfAttention(_Flash):
    def __init__(
        self,
        causal: bool = False,
        softmax_scale: float | None = None,
        attention_dropout: float = 0.0,
        window_size: tuple[int, int] = (-1, -1),
        alibi_slopes: Tensor | None = None,
        deterministic: bool = False,
    ) -> None:
        super().__init__(causal, softmax_scale, attention_dropout)
        self._keep(window_size, alibi_slopes, deterministic)

    def forward(
        self,
        qkv: Tensor,
        causal: bool | None = None,
        cu_seqlens: Tensor | None = None,
        max_seqlen: int | None = None,
    ) -> Tensor:
        if cu_seqlens is None:
            return self._call(flash.flash_attn_qkvpacked_func, causal, qkv)
        assert max_seqlen is not None, "cu_seqlens needs max_seqlen"
        return self._call(
            flash.flash_attn_varlen_qkvpacked_func, causal, qkv, cu_seqlens, max_seqlen
        )


class FlashCrossAttention(_Flash):
    def __init__(
        self,
        causal: bool = False,
        softmax_scale: float | None = None,
        attention_dropout: float = 0.0,
        alibi_slopes: Tensor | None = None,
        window_size: tuple[int, int] = (-1, -1),
        deterministic: bool = False,
    ) -> None:
        super().__init__(causal, softmax_scale, attention_dropout)
        self._keep(window_size, alibi_slopes, deterministic)

    def forward(
        self,
        q: Tensor,
        kv: Tensor,
        causal: bool | None = None,
        cu_seqlens: Tensor | None = None,
        max_seqlen: int | None = None,
        cu_seqlens_k: Tensor | None = None,
        max_seqlen_k: int | None = None,
    ) -> Tensor:
        if cu_seqlens is None:
            return self._call(flash.flash_attn_kvpacked_func, causal, q, kv)
        spans = (cu_seqlens, cu_seqlens_k, max_seqlen, max_seqlen_k)
        assert all(span is not None for span in spans), "packed keys need their lengths too"
        return self._call(flash.flash_attn_varlen_kvpacked_func, causal, q, kv, *spans)


class _Plain(_Inner):
    """Any dtype, and a padding mask."""

    def _attend(self, qkv: Any, causal: bool | None, real_keys: Tensor | None, lengths: Any) -> Any:
        """Under a causal mask the last query sits on key `lengths - 1`."""
        q, k, v = qkv
        dropout_p, scale, causal = self._basics(causal)
        rule = Rule(scale or q.shape[-1] ** -0.5, right=0 if causal else None, dropout=dropout_p)
        if real_keys is not None:
            seen = real_keys[:, None, None].expand(-1, -1, q.shape[1], -1)
            if causal:
                own = torch.arange(-q.shape[1], 0, device=q.device)[:, None] + lengths
                seen = seen & (torch.arange(k.shape[1], device=q.device) <= own)
            rule = rule._replace(right=None, bias=torch.where(seen, q.new_zeros(()), _FAR_BELOW))
        return attend(f"flash_attn.modules.mha.{type(self).__name__}", q, k, v, rule)


class SelfAttention(_Plain):
    def forward(
        self, qkv: Tensor, causal: bool | None = None, key_padding_mask: Tensor | None = None
    ) -> Tensor:
        return self._attend(qkv.unbind(2), causal, key_padding_mask, qkv.shape[1])


class CrossAttention(_Plain):
    def forward(
        self,
        q: Tensor,
        kv: Tensor,
        causal: bool | None = None,
        key_padding_mask: Tensor | None = None,
    ) -> Tensor:
        lengths = None if key_padding_mask is None else key_padding_mask.sum(-1).view(-1, 1, 1, 1)
        return self._attend((q, *kv.unbind(2)), causal, key_padding_mask, lengths)
