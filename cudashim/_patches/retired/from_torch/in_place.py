"""Writes in place that autograd or type promotion now refuses."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...._core import private
from ..records import Call, Retired
from .shorthands import METHOD

_WRITERS = """__setitem__ __iadd__ __isub__ __imul__ __idiv__ add_ sub_ mul_ div_ clamp_ copy_ fill_
    masked_fill_ normal_ uniform_"""


def _base_of(tensor: Tensor) -> Tensor:
    return tensor if tensor._base is None else tensor._base


def _write_to_part_of_leaf(
    today: Callable[..., Any], tensor: Tensor, *args: Any, **kwargs: Any
) -> Any:
    """Setting part of a parameter, as `bias.view(3, -1)[:, 4] += prior` does."""
    leaf = _base_of(tensor)
    is_part = leaf is not tensor or today.__name__ == "__setitem__"
    if not (is_part and leaf.is_leaf and leaf.requires_grad and torch.is_grad_enabled()):
        return NotImplemented
    operands = (x for x in private.tree_leaves((args, kwargs)) if isinstance(x, Tensor))
    if any(x.requires_grad and _base_of(x) is not leaf for x in operands):
        return NotImplemented  # their gradients would be lost
    with torch.no_grad():
        return today(tensor, *args, **kwargs)


def _clamp_integers(
    today: Callable[..., Tensor], tensor: Tensor, min: Any = None, max: Any = None
) -> Tensor:
    """The bounds took the tensor's type, as in `indices.clamp_(0, width - 1.0)`."""
    is_fraction = [
        isinstance(b, float) or (isinstance(b, Tensor) and not b.dim() and b.is_floating_point())
        for b in (min, max)
    ]
    if tensor.is_floating_point() or tensor.is_complex() or not any(is_fraction):
        return NotImplemented
    return today(tensor, *(None if bound is None else int(bound) for bound in (min, max)))


RETIRED: list[Retired] = [
    *(
        Call(METHOD + name, "torch 1.8", "on part of a parameter", _write_to_part_of_leaf)
        for name in _WRITERS.split()
    ),
    Call(f"{METHOD}clamp_", "torch 1.12", "of integers between floats", _clamp_integers),
]
