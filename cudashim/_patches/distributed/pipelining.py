"""A pipeline stage keeps its device, and schedules look up that device's module by its type."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._core import devices
from ..._core.registry import Patch, Record
from ..._core.wrappers import Args, Kwargs, converting, shown_property, wrap_unless_native


def _handshake(wrapped: Callable[..., Any], stage: Any, args: Args, kwargs: Kwargs) -> Any:
    """torch 2.9 sends a dummy int64 into a float32, and gloo aborts on the difference in size."""
    operations = wrapped(*args, **kwargs)
    for operation in operations:
        operation.tensor = operation.tensor.float()
    return operations


_STAGE = "torch.distributed.pipelining.stage:_PipelineStageBase"
PATCHES: list[Record] = [
    Patch(f"{_STAGE}.__init__", converting("device", devices.translate)),
    Patch(f"{_STAGE}.device", shown_property(devices.show)),
    Patch(
        f"{_STAGE}._get_init_p2p_neighbors_ops",
        wrap_unless_native(_handshake),
        before="2.13",
        optional=True,
    ),
]
