"""Random states that come from another kind of device."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable
from typing import Any

import torch

from . import usage
from .registry import degraded


def restore_or_reseed(
    restore: Callable[[], Any], new_state: Any, reseed: Callable[[int], Any]
) -> Any:
    """Restore a random state.

    One that the backend refuses, such as another device's, becomes a seed.
    """
    try:
        return restore()
    except RuntimeError as error:
        is_state = (
            isinstance(new_state, torch.Tensor)
            and new_state.dtype is torch.uint8
            and new_state.is_cpu
        )
        if not is_state or not re.search("size|[Ii]nvalid.* state", str(error)):
            raise
    reason = (
        "a random state from another kind of device was turned into a seed, so the numbers that "
        "follow differ"
    )
    usage.note("torch.cuda.set_rng_state", degraded(reason))
    return reseed(int.from_bytes(hashlib.sha256(bytes(new_state.tolist())).digest()[:7], "little"))
