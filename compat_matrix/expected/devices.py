"""The limits that the cases about cards, float64 and missing operators meet."""

from . import Limit

LIMITS = [
    Limit("there is one device", "mps vulkan xla ocl", "card_order card_same_ids", "CalledProcess"),
]
