"""What the cpu backend cannot get right in the other suites."""

from . import Limit

LIMITS = [
    Limit(
        "a transfer copies a computed tensor; a write to the copy warns, and `--strict` raises",
        "cpu",
        "core_to_is_identity",
        r"AssertionError: \[2.0, 2.0\]",
    ),
]
