"""Vendors' fused kernels, as data. Each file says what its facts rest on.

XPU and MPS have none here: torch's own norms are their fused ones.
"""

from . import hpu, mlu, musa, npu

KERNELS = (*npu.KERNELS, *musa.KERNELS, *mlu.KERNELS, *hpu.KERNELS)
