"""The names of the FlashAttention 3 kernels."""

from . import flash


class FwOp(flash.FwOp):
    NAME = "fa3F"


class FwOp_KVSplit(FwOp):
    NAME = "fa3F_splitKV"


class BwOp(flash.BwOp):
    NAME = "fa3B"
