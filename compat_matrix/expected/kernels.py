"""The limits that the kernel cases meet."""

from . import Limit

LIMITS = [
    Limit(
        "tensors report `cpu`; the kernels themselves run",
        "cpu",
        "triton_add_masked extension_block_reduce",
        r"\.is_cuda .* -> AssertionError",
    ),
]
