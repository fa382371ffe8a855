"""torch.package, which has a pickler and a loader of its own."""

from __future__ import annotations

from typing import Any

import torch

from ..._core.registry import Patch, Record
from ..._core.wrappers import Args, Kwargs, wrap_unless_native
from . import serialization


def _save_pickle(wrapped: Any, exporter: Any, args: Args, kwargs: Kwargs) -> None:
    """Devices among the attributes are written as torch.save writes them."""
    serialization._saving.depth += 1
    try:
        wrapped(*args, **kwargs)
    finally:
        serialization._saving.depth -= 1


def _get_restore_location(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
    """This loader hands over typed storages, and expects them back."""
    restore = wrapped(*args, **kwargs)

    def restore_typed(storage: Any, location: str) -> Any:
        placed = restore(storage._untyped_storage, location)
        return torch.TypedStorage(wrap_storage=placed, dtype=storage.dtype, _internal=True)

    return restore_typed


PATCHES: list[Record] = [
    Patch(
        "torch.package.package_exporter:PackageExporter.save_pickle",
        wrap_unless_native(_save_pickle),
    ),
    Patch(
        "torch.package.package_importer:_get_restore_location",
        wrap_unless_native(_get_restore_location),
    ),
]
