"""Host and GPU tensors have the same dispatch keys, so an operator has one kernel for both."""

from __future__ import annotations

from ..._core import usage
from ..._core.registry import Record, degraded
from ..tensors import registrations
from . import variant

_SHARED = degraded(
    "an override of one of torch's operators on CUDA would replace the host's kernel too, so it "
    "does not run. Use --backend sim to run it"
)


def _may_override(operator: str) -> bool:
    usage.note("torch.library.Library.impl", _SHARED)
    return False


PATCHES: list[Record] = [variant(registrations.may_override, _may_override)]
