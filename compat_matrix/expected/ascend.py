"""The limits that the cases from the torch-npu wheel meet elsewhere."""

from packaging.version import Version

from . import Limit

LIMITS = [
    Limit(
        "the device still works after a fork, so a worker sees its parent's memory",
        "cpu sim",
        "memory_in_loader_worker",
        r"list\(loader\).* -> AssertionError",
    ),
    Limit(
        "torch 2.16 refuses the old, non-zip format under `weights_only`",
        "* cuda",
        "legacy_file_float64",
        r"torch\.load.* not in the zipfile format",
        when=lambda backend, version: Version(version).release >= (2, 16),
    ),
]
