"""The registry: one module for each area of torch, each with a PATCHES list."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from .._core.registry import Patch
from . import (
    accelerator,
    amp,
    compiler,
    cuda_only,
    data_parallel,
    defaults,
    device,
    device_handle,
    distributed,
    dynamo,
    factories,
    graphs,
    legacy_types,
    libraries,
    memory,
    operators,
    pinning,
    probes,
    profiler,
    randomness,
    recurrent,
    script,
    serialization,
    storages,
    streams,
    switches,
    tensors,
    transfers,
)

if TYPE_CHECKING:
    from .._backends.base import Backend

_AREAS = (
    *(factories, operators, tensors, transfers, defaults, legacy_types, storages, device, accelerator, amp),
    *(memory, pinning, streams, graphs, randomness, probes, switches, profiler, cuda_only, serialization),
    *(distributed, device_handle, data_parallel, recurrent, compiler, dynamo, script, libraries),
)


def declared() -> list[Patch]:
    return [patch for area in _AREAS for patch in area.PATCHES]


@functools.cache
def all_patches() -> tuple[Patch, ...]:
    """What is declared, and a refusal for each public `torch.cuda` name that is not."""
    patches = declared()
    return (*patches, *cuda_only.for_unknown_names(patches))


def for_backend(backend: Backend) -> Iterator[Patch]:
    """The patches that wait until the backend is known."""
    yield from (patch for patch in all_patches() if patch.only_if and patch.only_if(backend))
    yield from accelerator.for_device_module(backend)


def on_bound(backend: Backend) -> None:
    memory.carry_allocator_settings(backend)
    randomness.replay_seed(backend)
