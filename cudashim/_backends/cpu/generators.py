"""The cpu backend's "GPU" generators, which keep its draws out of the host's sequence."""

from __future__ import annotations

from typing import Any

import torch

from ..._core import private, state
from ..._core.random_states import restore_or_reseed

# torch.manual_seed gives host and GPU one seed. Without this, both would draw the same numbers.
_SALT = 0x5DEECE66D
_Base: Any = torch.default_generator.__class__

_generators: dict[int, torch.Generator] = {}
_TORCHS_DEFAULT_SEED = 67280421310721
_seed = _TORCHS_DEFAULT_SEED


class DeviceGenerator(_Base):
    def manual_seed(self, seed: int) -> Any:
        # A generator may first be needed inside a graph capture, which must not see these tensors.
        with private.DisableTorchDispatch():
            plain = _Base.manual_seed(self, seed).get_state()
            salted = _Base.manual_seed(self, self.initial_seed() ^ _SALT).get_state()
            salted[:8] = plain[:8]  # the state begins with initial_seed()
            return _Base.set_state(self, salted)

    def set_state(self, new_state: torch.Tensor) -> Any:
        return restore_or_reseed(
            lambda: _Base.set_state(self, new_state), new_state, self.manual_seed
        )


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


@state.on_uninstall
def _forget() -> None:
    global _seed
    _seed = _TORCHS_DEFAULT_SEED
    _generators.clear()
