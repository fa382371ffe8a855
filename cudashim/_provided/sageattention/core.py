"""SageAttention's functions, without the quantization: the result is the one that they approximate.

So the options that choose how to quantize, smooth or accumulate have no effect.
"""

from __future__ import annotations

import torch
from torch import Tensor

from cudashim._ops.attention import Packing, Rule, attend, attend_with_lse
from cudashim._ops.common import is_off_device

_Result = Tensor | tuple[Tensor, Tensor]


def _rule_for(q: Tensor, k: Tensor, v: Tensor, is_causal: bool, scale: float | None) -> Rule:
    """Its causal mask starts at the top left, as SDPA's does."""
    assert not is_off_device(q), "Input tensors must be on cuda."
    assert q.dtype in (torch.float16, torch.bfloat16), (
        "Input tensors must be in dtype of torch.float16 or torch.bfloat16"
    )
    assert q.device == k.device == v.device, "All tensors must be on the same device."
    assert q.dtype == k.dtype == v.dtype, "All tensors must have the same dtype."
    if q.shape[-1] > 128:
        raise ValueError(f"Unsupported head_dim: {q.shape[-1]}")
    assert k.shape == v.shape and k.shape[-1] == q.shape[-1], "k and v must have q's head_dim."
    assert q.shape[-2] % k.shape[-2] == 0, "num_qo_heads must be divisible by num_kv_heads."
    scale = q.shape[-1] ** -0.5 if scale is None else float(scale)
    return Rule(scale, right=0 if is_causal else None, top_left=True)


def _batched(
    qkv: tuple[Tensor, Tensor, Tensor],
    layout: str,
    is_causal: bool,
    scale: float | None,
    return_lse: bool,
    mask: Tensor | None = None,
) -> _Result:
    if layout not in ("HND", "NHD"):
        raise ValueError(f"tensor_layout {layout} not supported")
    q, k, v = (t.transpose(1, 2) for t in qkv) if layout == "HND" else qkv
    rule = _rule_for(q, k, v, is_causal, scale)
    if mask is not None:
        assert not is_causal, "Mask should be None for causal attention."
        assert mask.dtype in (torch.bool, q.dtype), "attn_mask must be bool, or have q's dtype."
        if mask.dtype is torch.bool:
            mask = torch.zeros_like(mask, dtype=q.dtype).masked_fill_(~mask, -torch.inf)
        rule = rule._replace(bias=mask.expand(len(q), q.shape[2], q.shape[1], k.shape[1]))
    problem = ("sageattention.sageattn", q, k, v, rule)
    out, *lse = attend_with_lse(*problem) if return_lse else (attend(*problem),)
    if layout == "HND":
        out = out.transpose(1, 2).contiguous()
    return (out, lse[0]) if return_lse else out


def sageattn(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    tensor_layout: str = "HND",
    is_causal: bool = False,
    sm_scale: float | None = None,
    return_lse: bool = False,
    **kwargs: object,
) -> _Result:
    """It stands in for SDPA, and so ignores that function's other keywords, `attn_mask` too."""
    return _batched((q, k, v), tensor_layout, is_causal, sm_scale, return_lse)


def sageattn_qk_int8_pv_fp16_triton(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    tensor_layout: str = "HND",
    quantization_backend: str = "triton",
    is_causal: bool = False,
    attn_mask: Tensor | None = None,
    sm_scale: float | None = None,
    smooth_k: bool = True,
    return_lse: bool = False,
    **kwargs: object,
) -> _Result:
    return _batched((q, k, v), tensor_layout, is_causal, sm_scale, return_lse, attn_mask)


def sageattn_qk_int8_pv_fp16_cuda(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    tensor_layout: str = "HND",
    is_causal: bool = False,
    qk_quant_gran: str = "per_thread",
    sm_scale: float | None = None,
    pv_accum_dtype: str = "fp32",
    smooth_k: bool = True,
    smooth_v: bool = False,
    return_lse: bool = False,
    **kwargs: object,
) -> _Result:
    return _batched((q, k, v), tensor_layout, is_causal, sm_scale, return_lse)


sageattn_qk_int8_pv_fp8_cuda = sageattn_qk_int8_pv_fp16_cuda


def sageattn_qk_int8_pv_fp8_cuda_sm90(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    tensor_layout: str = "HND",
    is_causal: bool = False,
    qk_quant_gran: str = "per_thread",
    sm_scale: float | None = None,
    pv_accum_dtype: str = "fp32+fp32",
    smooth_k: bool = True,
    return_lse: bool = False,
    **kwargs: object,
) -> _Result:
    return _batched((q, k, v), tensor_layout, is_causal, sm_scale, return_lse)


def sageattn_varlen(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    is_causal: bool = False,
    sm_scale: float | None = None,
    smooth_k: bool = True,
    **kwargs: object,
) -> Tensor:
    """q, k and v are (tokens, heads, dim)."""
    rule, packing = _rule_for(q, k, v, is_causal, sm_scale), Packing(cu_seqlens_q, cu_seqlens_k)
    return attend("sageattention.sageattn_varlen", q[None], k[None], v[None], rule, packing)[0]
