"""Whether the real package is here and can work, told without importing it.

Vendors publish ports under the same names, and those must win. NVIDIA's own builds often import
without a GPU, and fail only at the first call.
"""

from __future__ import annotations

import functools
import os
import sys
from importlib.machinery import ModuleSpec

from .._catalog.packages import StandIn

_NVIDIA_LIBRARIES = (b"libtorch_cuda.so", b"libcudart.so", b"torch_cuda.dll")
failed: set[str] = set()  # the stand-ins whose real package raised on import


def spec_of(module: str) -> ModuleSpec | None:
    """What an import would find if we provided nothing."""
    for finder in sys.meta_path:
        if not type(finder).__module__.startswith("cudashim.") and hasattr(finder, "find_spec"):
            spec = finder.find_spec(module, None)
            # A bare folder of that name, such as a checkout of apex, is not an installation.
            if spec is not None and spec.origin is not None:
                return spec
    return None


def works(stand_in: StandIn) -> bool:
    if not stand_in.modules or stand_in.name in failed:
        return False
    spec = spec_of(stand_in.modules[0])
    if spec is None:
        return False
    if stand_in.driver:
        return _loads(stand_in.driver)
    return not _is_built_for_nvidia(stand_in, str(spec.origin))


@functools.cache
def _loads(library: str) -> bool:
    import ctypes

    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


@functools.cache
def _is_built_for_nvidia(stand_in: StandIn, origin: str) -> bool:
    from importlib import metadata

    if origin.endswith((".so", ".pyd")):
        return _links_to_nvidia(origin)
    site = os.path.dirname(origin)
    if os.path.basename(origin) == "__init__.py":
        site = os.path.dirname(site)
    for name in stand_in.distributions:
        for distribution in metadata.distributions(name=name, path=[site]):
            for file in distribution.files or ():
                if file.suffix in (".so", ".pyd") and _links_to_nvidia(str(file.locate())):
                    return True
    return False


def _links_to_nvidia(path: str) -> bool:
    import mmap

    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return any(data.find(library) >= 0 for library in _NVIDIA_LIBRARIES)
    except (OSError, ValueError):  # missing or empty
        return False
