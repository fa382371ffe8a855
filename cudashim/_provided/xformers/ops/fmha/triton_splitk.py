"""The names of the decoding kernels, which differ in how many parts they split the keys into."""

from .common import HALVES, AttentionFwOpBase


class FwOp(AttentionFwOpBase):
    NAME = "triton_splitKF"
    SUPPORTED_DTYPES, SUPPORTED_MAX_K = HALVES, 512
    SPLIT_K: int | None = None
    NUM_GROUPS = 1  # of each row of a quantized cache


FwOp_Map = {
    parts: type(f"FwOp_S{parts}", (FwOp,), {"NAME": f"triton_splitK{parts}", "SPLIT_K": parts})
    for parts in (1, 2, 4, 8, 16, 32, 48, 64, 72, 80, 96, 112, 128)
}
globals().update({kernel.__name__: kernel for kernel in FwOp_Map.values()})
