"""A pipeline stage keeps its device, and schedules look up that device's module by its type."""

from __future__ import annotations

from ..._core import devices
from ..._core.registry import Patch, Record
from ..._core.wrappers import converting, shown_property

_STAGE = "torch.distributed.pipelining.stage:_PipelineStageBase"
PATCHES: list[Record] = [
    Patch(f"{_STAGE}.__init__", converting("device", devices.translate)),
    Patch(f"{_STAGE}.device", shown_property(devices.show)),
]
