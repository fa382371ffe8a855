"""Tensors report cpu.

Their devices remember a side, and a program that acts on the name is told.
"""

from __future__ import annotations

import dis
import itertools
from types import CodeType, FrameType
from typing import Any

import torch

from ..._backends.cpu import sides
from ..._core import state, usage
from ..._core.registry import Patch, Record, degraded
from ..._core.wrappers import (
    Args,
    Kwargs,
    argument,
    wrap_for_legacy,
    wrap_unless_native,
)
from ..cuda import device
from ..tensors import reads
from . import on_host, variant

REPORTS_CPU = degraded(
    "tensors report cpu here, so a test for CUDA takes its other branch. Use --backend sim to "
    "take the CUDA one"
)
_MOST_VERDICTS = 4096
_verdicts: dict[
    tuple[int, int], tuple[bool, CodeType]
] = {}  # holding the code keeps its id its own
state.on_reset(_verdicts.clear)


def _locate(tensor: torch.Tensor, real: torch.device) -> torch.device:
    return sides.device_for(sides.of(tensor)) if real == sides.UNKNOWN else real


def goes_on_to_type(code: CodeType, offset: int) -> bool:
    """Whether the device read at this offset has its `type` read, at once or through a variable."""
    steps = list(dis.get_instructions(code))
    following = next((step for step in steps if step.offset > offset), None)
    if following is None:
        return False
    if following.opname == "LOAD_ATTR":
        return bool(following.argval == "type")
    return following.opname.startswith("STORE") and any(
        load.argval == following.argval and (then.opname, then.argval) == ("LOAD_ATTR", "type")
        for load, then in itertools.pairwise(steps)
    )


def _is_a_test_for_cuda(name: str, reader: FrameType) -> bool:
    """Handed on as it is, a device still leads to the right side. Its name does not."""
    place = id(reader.f_code), reader.f_lasti
    if place not in _verdicts:
        if len(_verdicts) > _MOST_VERDICTS:
            _verdicts.clear()
        tests = usage.is_programs_own(reader) and (
            name == "is_cuda" or goes_on_to_type(reader.f_code, reader.f_lasti)
        )
        _verdicts[place] = tests, reader.f_code
    return _verdicts[place][0]


def _on_legacy_read(tensor: torch.Tensor, name: str, reader: FrameType | None) -> bool:
    if usage.has_nothing_to_add(REPORTS_CPU):
        return True
    if reader is not None and _is_a_test_for_cuda(name, reader):
        if reads.real_device(tensor).type == "cpu" and sides.of(tensor) != sides.HOST:
            usage.note("torch.Tensor." + {"device": "device.type"}.get(name, name), REPORTS_CPU)
    return False


def _get_device(wrapped: Any, tensor: torch.Tensor, args: Args, kwargs: Kwargs) -> Any:
    """Programs hand the index on as a device.

    A computed tensor is taken to be on the current one.
    """
    side = sides.of(tensor)
    if side == sides.HOST or reads.real_device(tensor).type != "cpu":
        return wrapped(*args, **kwargs)
    return sides.current.index if side is None else side


def _get_device_module(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
    asked = argument(args, kwargs, 0, "device")
    if asked is None or asked is sides.UNKNOWN or sides.is_device_side(asked):
        return torch.cuda
    return wrapped(*args, **kwargs)


PATCHES: list[Record] = [
    variant(reads.locate, _locate),
    variant(reads.on_legacy_read, _on_legacy_read),
    Patch("torch:Tensor.get_device", wrap_for_legacy(_get_device), only_if=on_host),
    Patch("torch:get_device_module", wrap_for_legacy(_get_device_module), only_if=on_host),
    Patch(
        "torch._utils:_get_current_device_index",
        wrap_unless_native(lambda *call: device.current_device()),
        only_if=on_host,
    ),
]
