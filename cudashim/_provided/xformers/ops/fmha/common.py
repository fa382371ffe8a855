"""Programs name a CUDA kernel through `op=`, or ask one what it supports.

Here all are the same computation, so one only limits the dtypes and sizes, as it does there.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from cudashim._ops.common import is_off_device

from . import attn_bias as biases

HALVES = {torch.float16, torch.bfloat16}
_MASKS = tuple(
    kind
    for name, kind in vars(biases).items()
    if name.endswith(("Mask", "TensorBias")) and issubclass(kind, biases.AttentionBias)
)


def _is_bias_type_supported_in_BMK(attn_bias_type: type) -> bool:
    return attn_bias_type in (type(None), Tensor, biases.LowerTriangularMask)


@dataclass
class Inputs:
    query: Tensor
    key: Tensor
    value: Tensor
    attn_bias: Tensor | biases.AttentionBias | None = None
    p: float = 0.0
    scale: float | None = None
    output_dtype: torch.dtype | None = None
    is_partial: bool = False

    def tensor_bias(self) -> Tensor | None:
        bias = self.attn_bias
        return bias if isinstance(bias, Tensor) else getattr(bias, "_bias", None)


class AttentionOpBase:
    NAME: ClassVar[str]
    CUDA_MINIMUM_COMPUTE_CAPABILITY = (5, 0)
    SUPPORTED_DEVICES: ClassVar[set[str]] = {"cuda"}
    SUPPORTED_DTYPES: ClassVar[set[torch.dtype]] = {torch.float32, *HALVES}
    SUPPORTED_MIN_K, SUPPORTED_MAX_K = 0, 65536
    SUPPORTED_ATTN_BIAS_TYPES = (type(None), Tensor, *_MASKS)
    SUPPORTS_BMGHK = SUPPORTS_CUSTOM_SCALE = SUPPORTS_DIFFERENT_VALUE_EMBED = True
    SUPPORTS_DROPOUT = SUPPORTS_OUTPUT_DTYPE = SUPPORTS_PARTIAL = True
    VARLEN_LSE_PACKED = True

    @classmethod
    def is_available(cls) -> bool:
        return True

    @classmethod
    def supports(cls, d: Inputs) -> bool:
        return not cls.not_supported_reasons(d)

    @classmethod
    def shape_not_supported_reasons(cls, Mq: int, Mkv: int, K: int, Kv: int) -> list[str]:
        if max(K, Kv) > cls.SUPPORTED_MAX_K:
            return [f"max(query.shape[-1], value.shape[-1]) > {cls.SUPPORTED_MAX_K}"]
        return []

    @classmethod
    def not_supported_reasons(cls, d: Inputs) -> list[str]:
        q, bias = d.query, d.tensor_bias()
        reasons = cls.shape_not_supported_reasons(0, 0, q.shape[-1], d.value.shape[-1])
        if not cls.is_available():
            reasons.append("operator wasn't built")
        if is_off_device(q):
            reasons.append("device=cpu (supported: {'cuda'})")
        if q.dtype not in cls.SUPPORTED_DTYPES:
            reasons.append(f"dtype={q.dtype} (supported: {cls.SUPPORTED_DTYPES})")
        if d.attn_bias is not bias and type(d.attn_bias) not in _MASKS:
            reasons.append(f"attn_bias type is {type(d.attn_bias)}")
        if bias is not None and bias.dtype != q.dtype:
            reasons.append(f"attn_bias has dtype={bias.dtype}, and the query has {q.dtype}")
        return reasons


class AttentionFwOpBase(AttentionOpBase):
    pass


class AttentionBwOpBase(AttentionOpBase):
    SUPPORTS_ATTN_BIAS_GRAD = True


AttentionOp = tuple[type[AttentionFwOpBase] | None, type[AttentionBwOpBase] | None]
