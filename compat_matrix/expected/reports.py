"""The limits that the cases from public bug reports meet."""

from packaging.version import Version

from . import Limit

LIMITS = [
    Limit(
        "there is one device", "mps vulkan xla", "get_device_round_trip", "invalid device ordinal"
    ),
    Limit("a process has one device", "hpu", "get_device_round_trip", "only one Gaudi device"),
    Limit(
        "the mock has no compiled `MatMul`",
        "npu:wheel",
        "matmul_out_dtype",
        "function error: MatMul",
    ),
    Limit("the mock has no `aclnnSleep`", "npu:wheel", "sleep_kernel", "aclnnSleep"),
    Limit(
        "torch has `out_dtype` from 2.8",
        "* cuda",
        "matmul_out_dtype",
        "unexpected keyword argument 'out_dtype'",
        when=lambda backend, version: Version(version).release < (2, 8),
    ),
]
