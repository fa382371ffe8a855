"""The limits that the cases about cards, float64 and missing operators meet."""

from packaging.version import Version

from . import Limit

LIMITS = [
    Limit("there is one device", "mps vulkan xla ocl", "card_order card_same_ids", "CalledProcess"),
    Limit(
        "torch 2.16 has no `torch.jit.script`",
        "* cuda",
        "old_script_fuser",
        "jit",
        when=lambda backend, version: Version(version).release >= (2, 16),
    ),
]
