"""The registry. A module in an area's folder is found by itself, and has a PATCHES list.

`retired/` has records of its own, and is loaded before torch is. So no area is imported up here.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from .._core.registry import Patch, Record

if TYPE_CHECKING:
    from .._backends.base import Backend

# Where two records have one target, the later area's wraps the earlier one's.
_AREAS = ("tensors", "cuda", "distributed", "compilers", "libraries")


@functools.cache
def _declared_records() -> tuple[Record, ...]:
    import pkgutil

    records: list[Record] = []
    for name in _AREAS:
        area = importlib.import_module(f"{__name__}.{name}")
        for found in pkgutil.iter_modules(area.__path__, f"{area.__name__}."):
            records += getattr(importlib.import_module(found.name), "PATCHES", ())
    return tuple(records)


def declared() -> list[Patch]:
    return [record for record in _declared_records() if isinstance(record, Patch)]


@functools.cache
def all_records() -> tuple[Record, ...]:
    """What is declared, and a refusal for each public `torch.cuda` name that is not."""
    from .cuda import cuda_only

    return (*_declared_records(), *cuda_only.for_unknown_names(declared()))


def all_patches() -> list[Patch]:
    return [record for record in all_records() if isinstance(record, Patch)]


def for_backend(backend: Backend) -> Iterator[Record]:
    """The records that wait until the backend is known."""
    from .cuda import accelerator

    yield from (record for record in all_records() if record.only_if and record.only_if(backend))
    yield from accelerator.for_device_module(backend)
