"""The names of the CUTLASS kernels."""

from .common import AttentionBwOpBase, AttentionFwOpBase


class FwOp(AttentionFwOpBase):
    NAME = "cutlassF-pt"


class BwOp(AttentionBwOpBase):
    NAME = "cutlassB-pt"
