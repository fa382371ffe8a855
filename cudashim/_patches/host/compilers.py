"""Compiled code has one device, and cannot see the marks: its transfers always copy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ..._core.registry import Record
from ..compilers import dynamo, script
from . import variant

_SCRIPT_HELPERS = """
def to_real(device: Device) -> Device:
    if device.type != "cuda":
        return device
    return torch.device("cpu")

def must_copy(device: Optional[Device], copy: bool) -> bool:
    if device is None:
        return copy
    return copy or device.type == "cuda"

def device(x: Tensor) -> Device:
    return x.device

def is_cuda(x: Tensor) -> bool:
    return False

def cuda(x: Tensor) -> Tensor:
    return x.to(torch.device("cpu"), copy=True)

def cpu(x: Tensor) -> Tensor:
    return x.to(torch.device("cpu"), copy=True)
"""


def _copy_to_gpu(node: Any, device: Any, insert: Callable[..., Any]) -> None:
    names = [parameter.name for parameter in torch._C.parse_schema(node.schema()).arguments]
    copy = names.index("copy")
    node.replaceInput(copy, insert(node, "must_copy", device, node.inputsAt(copy)))


PATCHES: list[Record] = [
    variant(dynamo.pins_devices, lambda: False),
    variant(script.helper_source, lambda: _SCRIPT_HELPERS),
    variant(script.lower_transfer, _copy_to_gpu),
]
