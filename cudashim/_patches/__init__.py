"""The registry: one module for each area of torch, each with a PATCHES list."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from .._core.registry import Patch
from .compilers import compiler, dynamo, script
from .cuda import (
    accelerator,
    amp,
    cuda_only,
    device,
    extensions,
    graphs,
    memory,
    probes,
    profiler,
    randomness,
    streams,
    switches,
)
from .distributed import data_parallel, device_handle, groups
from .host import recurrent
from .libraries import hugging_face
from .tensors import (
    defaults,
    factories,
    legacy_types,
    operators,
    pinning,
    reads,
    serialization,
    storages,
    transfers,
)

if TYPE_CHECKING:
    from .._backends.base import Backend

_AREAS = (
    extensions,
    *(
        factories,
        operators,
        reads,
        transfers,
        defaults,
        legacy_types,
        storages,
        device,
        accelerator,
        amp,
    ),
    *(
        memory,
        pinning,
        streams,
        graphs,
        randomness,
        probes,
        switches,
        profiler,
        cuda_only,
        serialization,
    ),
    *(groups, device_handle, data_parallel, recurrent, compiler, dynamo, script, hugging_face),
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
