"""The names of the FlashAttention kernels."""

from typing import ClassVar

import torch

from .common import AttentionBwOpBase, AttentionFwOpBase


class FwOp(AttentionFwOpBase):
    NAME = "fa2F"
    SUPPORTED_DTYPES: ClassVar[set[torch.dtype]] = {torch.float16, torch.bfloat16}
    SUPPORTED_MAX_K = 256


class BwOp(AttentionBwOpBase):
    NAME = "fa2B"
    SUPPORTED_DTYPES = FwOp.SUPPORTED_DTYPES
    SUPPORTED_MAX_K = FwOp.SUPPORTED_MAX_K
