"""Random DTensors. On a CPU mesh torch would give every shard the same numbers."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import torch
import torch.distributed as dist

from ..._backends.cpu import generators
from ..._core import ledger, private, state
from ..._core.registry import Hook, Patch, Record
from ..._core.wrappers import wrap_unless_native
from . import on_host

_RANDOM = "torch.distributed.tensor._random"


def _shard_number(spec: Any) -> int:
    """Ranks that hold copies of one shard have one number."""
    number, place = 0, spec.mesh.get_coordinate()
    for dim, placement in enumerate(spec.placements if place else ()):
        if not (placement.is_replicate() or placement.is_partial()):
            number = number * spec.mesh.size(dim) + place[dim]
    return number


class _Tracker:
    """In place of torch's, which needs a generator that can skip ahead."""

    distribute_region_enabled = True

    def _manual_seed(self, seed: int) -> None:  # older torch seeds through its tracker
        torch.manual_seed(seed)

    @contextlib.contextmanager
    def _distribute_region(self, spec: Any, generator: Any = None) -> Iterator[None]:
        source = generator or generators.generator(state.bound().current_device())
        with private.disable_current_modes():
            seed = int(torch.empty((), dtype=torch.int64).random_(2**31, generator=source))
            hosts_own = torch.get_rng_state()
        torch.default_generator.manual_seed(seed + _shard_number(spec))
        try:
            yield
        finally:
            torch.set_rng_state(hosts_own)


def _track(module: ModuleType) -> None:
    ledger.set_attribute(module, "_rng_tracker", _Tracker())


PATCHES: list[Record] = [
    Hook(_RANDOM, _track, only_if=on_host),
    Patch(
        f"{_RANDOM}:is_rng_supported_mesh", wrap_unless_native(lambda *call: True), only_if=on_host
    ),
]
if not dist.is_available():
    PATCHES = []
