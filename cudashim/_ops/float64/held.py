"""A float64 tensor that says it is on the device, and holds its values on the host.

This is its plain data: making one, and getting at its values. `tensor.py` gives it behaviour.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeGuard

import torch
from torch import Tensor

from ..._core import private, storage_notes
from ..._core.registry import emulated

WIDE = (torch.float64, torch.complex128)
ON_HOST = emulated("the device has no float64, so it is kept and computed on the host")
_make_wrapper = private.TensorBase._make_wrapper_subclass
_set_data = private.TensorBase.__dict__["data"].__set__
_own_storage = private.TensorBase.untyped_storage
_STANDS_FOR = "_cudashim_stands_for"
before_first: list[Callable[[], None]] = []  # set-up that programs without float64 do not pay for


class Held(Tensor):
    """A wrapper subclass: it has a device's metadata and no memory of its own."""

    _host_values: Tensor  # with the same sizes and strides, but never a lazy conjugate or negation
    concrete: type[Held]  # the subclass that is made


def is_held(value: object) -> TypeGuard[Held]:
    return isinstance(value, Held)


def hold(values: Tensor, device: torch.device) -> Held:
    """Host values as a tensor on `device`, with no copy. Nothing else may keep them."""
    while before_first:
        before_first.pop()()
    layout: dict[str, Any] = {"layout": values.layout}
    if values.layout is torch.strided:
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
    tensor: Held = _make_wrapper(
        Held.concrete, values.shape, dtype=values.dtype, device=device, **layout
    )
    # torch resolves these marks before it calls a subclass, so the wrapper must bear them.
    if values.is_conj():
        private.set_conj(tensor, True)
        values = values.conj()
    if values.is_neg():
        private.set_neg(tensor, True)
        values = private.neg_view(values)
    tensor._host_values = values
    with private.DisableTorchFunctionSubclass():
        if values.layout is torch.strided:
            storage_notes.attach(_own_storage(tensor), _STANDS_FOR, values)
    return tensor


def memory_of(storage: torch.UntypedStorage) -> torch.UntypedStorage:
    """The storage that has the bytes. C++ code sees a held tensor's own, which has none."""
    values: Tensor | None = getattr(storage, _STANDS_FOR, None)
    return storage if values is None else values.untyped_storage()


def values_of(tensor: Held) -> Tensor:
    """The host tensor that `tensor` stands for, sharing its memory."""
    with private.DisableTorchFunctionSubclass():
        values = tensor._host_values.conj() if tensor.is_conj() else tensor._host_values
        return private.neg_view(values) if tensor.is_neg() else values


def take_over(tensor: Held, other: Held) -> None:
    """Give `tensor` the memory and the shape of `other`, as assigning to `.data` does."""
    with private.DisableTorchFunction():
        _set_data(tensor, other)
    tensor._host_values = other._host_values.detach()  # or a later change of shape would reach both
