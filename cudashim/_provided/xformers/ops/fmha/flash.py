"""The names of the FlashAttention 2 kernels."""

from .common import HALVES, AttentionBwOpBase, AttentionFwOpBase


class FwOp(AttentionFwOpBase):
    NAME = "fa2F"
    SUPPORTED_DTYPES, SUPPORTED_MAX_K = HALVES, 256


class BwOp(AttentionBwOpBase):
    NAME = "fa2B"
    SUPPORTED_DTYPES, SUPPORTED_MAX_K = HALVES, 256
