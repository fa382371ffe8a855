"""torch.testing._internal sees CUDA, and must not also find the device under its real name.

It would make a second variant of each test, whose tensors report another device than it asked for.
"""

from __future__ import annotations

from types import ModuleType

from ..._core import ledger
from ..._core.registry import Hook

_FLAGS = ("TEST_PRIVATEUSE1", "TEST_XPU", "TEST_MPS", "TEST_HPU")
_PROBES = ("is_privateuse1_backend_available", "_is_privateuse1_backend_available")


def _hide_flags(module: ModuleType) -> None:
    for name in vars(module).keys() & _FLAGS:
        ledger.set_attribute(module, name, False)


def _hide_variants(module: ModuleType) -> None:
    for name in vars(module).keys() & _PROBES:
        ledger.set_attribute(module, name, lambda: False)
    bases = [base for base in module.device_type_test_bases if base.device_type != "privateuse1"]
    ledger.set_attribute(module, "device_type_test_bases", bases)


PATCHES = [
    Hook("torch.testing._internal.common_utils", _hide_flags),
    Hook("torch.testing._internal.common_device_type", _hide_variants),
]
