"""The limits that the cases from public bug reports meet."""

from . import Limit

LIMITS = [
    Limit(
        "there is one device", "mps vulkan xla", "get_device_round_trip", "invalid device ordinal"
    ),
    Limit("a process has one device", "hpu", "get_device_round_trip", "only one Gaudi device"),
]
