"""The cpu backend's "GPU" generators, which keep CUDA factories out of the host's random sequence."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable
from typing import Any

import torch

from ..._core import state, usage
from ..._core.registry import degraded

# torch.manual_seed gives host and GPU one seed. Without this, both would draw the same numbers.
_SALT = 0x5DEECE66D
_Base: Any = torch.default_generator.__class__

_generators: dict[int, torch.Generator] = {}
_seed = 67280421310721  # torch's default


class DeviceGenerator(_Base):
    def manual_seed(self, seed: int) -> Any:
        seed_bytes = _Base.manual_seed(self, seed).get_state()[
            :8
        ]  # the state begins with initial_seed()
        salted = _Base.manual_seed(self, self.initial_seed() ^ _SALT).get_state()
        salted[:8] = seed_bytes
        return _Base.set_state(self, salted)

    def set_state(self, new_state: torch.Tensor) -> Any:
        return restore_or_reseed(
            lambda: _Base.set_state(self, new_state), new_state, self.manual_seed
        )


def restore_or_reseed(
    restore: Callable[[], Any], new_state: Any, reseed: Callable[[int], Any]
) -> Any:
    """Restore a random state. One that the backend refuses, such as another device's, becomes a seed."""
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
    reason = "a random state from another kind of device was turned into a seed, so the numbers that follow differ"
    usage.note("torch.cuda.set_rng_state", degraded(reason))
    return reseed(int.from_bytes(hashlib.sha256(bytes(new_state.tolist())).digest()[:7], "little"))


def generator(index: int) -> torch.Generator:
    with state.lock:
        if index not in _generators:
            _generators[index] = DeviceGenerator().manual_seed(_seed)
        return _generators[index]


def seed_all(seed: int) -> None:
    global _seed
    _seed = seed
    for existing in list(_generators.values()):
        existing.manual_seed(seed)
