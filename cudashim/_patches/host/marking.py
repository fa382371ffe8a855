"""Marking a new tensor with its side, within the memory that the program was given."""

from __future__ import annotations

import torch

from ..._backends.cpu import sides
from ..._core import private, state, storage_notes


def settle(tensor: torch.Tensor, side: int | None) -> torch.Tensor:
    storage, limit = storage_notes.storage_of(tensor), state.settings.device_memory
    if limit and side is not None and side != sides.HOST and storage is not None:
        if sides.allocated[side] + storage.nbytes() > limit:
            raise torch.OutOfMemoryError(
                f"Tried to allocate {storage.nbytes()} bytes, with {sides.allocated[side]} of "
                f"{limit} in use. Raise --device-memory."
            )
    sides.mark_storage(storage, side)
    return tensor


def is_tracing() -> bool:
    """Whether a compiler is recording, which cannot take a generator object."""
    return private.get_dispatch_mode(private.TorchDispatchModeKey.FAKE) is not None
