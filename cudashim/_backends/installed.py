"""What is installed, learnt without importing it."""

from __future__ import annotations

import functools
import os
from importlib.machinery import ModuleSpec
from importlib.util import find_spec

_STOCK_TRITON = {"nvidia", "amd"}


def _spec(package: str) -> ModuleSpec | None:
    try:
        return find_spec(package.partition(".")[0])
    except (ImportError, ValueError):
        return None


def is_installed(package: str | None) -> bool:
    spec = _spec(package) if package else None
    # A bare folder of that name, such as a checkout, is not an installation. Habana's package is
    # such a namespace.
    return spec is not None and (spec.origin is not None or "." in str(package))


def folder_of(package: str) -> str | None:
    spec = _spec(package)
    return os.path.dirname(spec.origin) if spec and spec.origin else None


@functools.cache
def is_older(distribution: str, release: str) -> bool:
    from importlib import metadata

    from packaging.version import InvalidVersion, Version

    try:
        return Version(metadata.version(distribution)).release < Version(release).release
    except (metadata.PackageNotFoundError, InvalidVersion):
        return False


@functools.cache
def has_vendors_triton() -> bool:
    """Vendors' builds share the name of the stock one, which serves only NVIDIA and AMD."""
    from importlib import metadata

    folder = folder_of("triton")
    if folder is None:
        return False
    backends = os.path.join(folder, "backends")
    if not os.path.isdir(backends):
        return True  # a fork of Triton 2, which no stock torch that we support would bring
    names = {entry.name for entry in os.scandir(backends) if entry.is_dir()}
    names.update(metadata.entry_points(group="triton.backends").names)
    return bool(names - _STOCK_TRITON - {"__pycache__"})
