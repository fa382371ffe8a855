"""Masks of bytes. Comparisons gave bytes until torch 1.2, and operators took them until 2.0."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...._core.wrappers import argument, with_argument
from ..records import Call, Retired
from .shorthands import METHOD

_BYTES = "with a mask of bytes"


def _is_of(dtype: torch.dtype, value: object) -> bool:
    return isinstance(value, Tensor) and value.dtype is dtype


def _byte_mask_at(position: int) -> Callable[..., Tensor]:
    def old(today: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
        mask = argument(args, kwargs, position, "mask")
        if not _is_of(torch.uint8, mask):
            return NotImplemented
        args, kwargs = with_argument(args, kwargs, position, "mask", mask.bool())
        return today(*args, **kwargs)

    return old


def _fill_by_bytes(today: Callable[..., None], tensor: Tensor, key: Any, value: object) -> None:
    parts = key if isinstance(key, tuple) else (key,)
    if not any(_is_of(torch.uint8, part) for part in parts):
        return NotImplemented
    masks = [part.bool() if _is_of(torch.uint8, part) else part for part in parts]
    today(tensor, tuple(masks), value)


def _one_minus_mask(today: Callable[..., Tensor], mask: Tensor, other: object) -> Tensor:
    """`1 - (x > 0)`. The result is of bytes, as it was, so it serves as a mask or a number."""
    if not _is_of(torch.bool, mask) or type(other) not in (int, float) or other != 1:
        return NotImplemented
    return today(mask.byte(), other)


RETIRED: list[Retired] = [
    *(
        Call(prefix + name, "torch 2.1", _BYTES, _byte_mask_at(1))
        for name in ("masked_fill", "masked_scatter", "masked_select")
        for prefix in ("torch:", METHOD)
    ),
    Call(f"{METHOD}masked_fill_", "torch 2.1", _BYTES, _byte_mask_at(1)),
    Call(f"{METHOD}masked_scatter_", "torch 2.1", _BYTES, _byte_mask_at(1)),
    Call(f"{METHOD}__setitem__", "torch 2.1", _BYTES, _fill_by_bytes),
    Call(
        "torch.nn.functional:_canonical_mask", "torch 2.0", _BYTES, _byte_mask_at(0), ("torch.nn",)
    ),
    Call("torch:rsub", "torch 1.2", "as `1 - mask`", _one_minus_mask, ("torch._tensor",)),
]
