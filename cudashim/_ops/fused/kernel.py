"""How a vendor's fused kernel is described."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

FLOATS = (torch.float32, torch.float16, torch.bfloat16)  # what every kernel here takes


class Kernel(NamedTuple):
    """`accepts` and `compute` have the parameters of the operation's plain function."""

    operation: str
    name: str  # the vendor's, for the report
    is_offered: Callable[[], bool]
    accepts: Callable[..., bool]
    compute: Callable[..., Tensor]
    has_gradient: bool = True


def has_operator(namespace: str, name: str) -> Callable[[], bool]:
    return lambda: hasattr(getattr(torch.ops, namespace), name)


def has_module(name: str, plugin: str) -> Callable[[], bool]:
    """The module is imported only where the vendor's plugin is in use."""

    def is_offered() -> bool:
        try:
            return plugin in sys.modules and bool(importlib.import_module(name))
        except (ImportError, OSError):
            return False

    return is_offered


def at_full_width(table: Tensor, interleaved: bool) -> Tensor:
    """A rotary table with an entry for each element of a pair, as vendors take it."""
    return torch.stack((table, table), -1 if interleaved else -2).flatten(-2)


def joined(gate: Tensor, signal: Tensor | None) -> Tensor:
    """SwiGLU's halves side by side, the gate first, as vendors take them."""
    return gate.contiguous() if signal is None else torch.cat((gate, signal), -1)
