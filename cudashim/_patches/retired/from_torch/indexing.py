"""Indices that torch used to accept."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable
from typing import Any

from torch import Tensor

from ..records import Call, Retired
from ..serving import audience
from .shorthands import METHOD


def is_elsewhere(index: object, tensor: Tensor) -> bool:
    """Whether an index is on a GPU, and the tensor is not on the same one."""
    return (
        isinstance(index, Tensor) and index.device.type != "cpu" and index.device != tensor.device
    )


def _with_indices_moved(today: Callable[..., Any], tensor: Tensor, key: Any, *value: Any) -> Any:
    """An index on a GPU was copied to the device of the tensor that it indexed."""
    parts = key if isinstance(key, (tuple, list)) else (key,)
    if not any(is_elsewhere(part, tensor) for part in parts):
        return NotImplemented
    moved = [part.to(tensor.device) if is_elsewhere(part, tensor) else part for part in parts]
    return today(tensor, moved if isinstance(key, list) else tuple(moved), *value)


def _is_written_as_data_0() -> bool:
    """Whether the caller's line says `.data[0]`, as opposed to indexing whatever it was given."""
    import dis

    frame = audience.asker(sys._getframe(2))
    if frame is None:
        return False
    instructions = dis.get_instructions(frame.f_code)
    earlier = itertools.takewhile(lambda step: step.offset < frame.f_lasti, instructions)
    operands = [step.argval for step in earlier if step.opname != "EXTENDED_ARG"]
    return operands[-2:] == ["data", 0]


def _first_of_scalar(today: object, tensor: Tensor, key: object) -> Any:
    """`loss.data[0]` was how to get a number, when a loss had one dimension."""
    if tensor.dim() or type(key) is not int or not _is_written_as_data_0():
        return NotImplemented
    return tensor.item()


def _with_host_lengths(
    today: Callable[..., Any], input: Tensor, lengths: Tensor, *rest: Any
) -> Any:
    return NotImplemented if lengths.is_cpu else today(input, lengths.cpu(), *rest)


_ELSEWHERE = "with an index on another device"
RETIRED: list[Retired] = [
    Call(f"{METHOD}__getitem__", "torch 1.13", _ELSEWHERE, _with_indices_moved),
    Call(f"{METHOD}__setitem__", "torch 1.13", _ELSEWHERE, _with_indices_moved),
    Call(f"{METHOD}__getitem__", "torch 1.0", "as `loss.data[0]`", _first_of_scalar),
    Call(
        "torch._VF:_pack_padded_sequence",
        "torch 1.7",
        "with lengths on the GPU",
        _with_host_lengths,
        ("torch.nn.utils.rnn",),
    ),
]
