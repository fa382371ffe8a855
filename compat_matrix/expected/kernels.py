"""The limits that the kernel cases meet."""

from . import Limit

LIMITS = [
    Limit(
        "the vendor's own graph cannot replay a kernel that runs on the host",
        "npu",
        "triton_kernel_in_cuda_graph",
        "own graph would not replay it",
    ),
]
