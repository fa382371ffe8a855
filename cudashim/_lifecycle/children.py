"""Getting the shim into child interpreters: by a .pth file, or else by sitecustomize."""

from __future__ import annotations

import os
import sys

from .._core import ledger

_FALLBACK = os.path.join(os.path.dirname(__file__), "startup", "fallback")


def has_pth_file() -> bool:
    site = sys.modules.get("site")
    folders = (
        [*site.getsitepackages(), *[site.USER_SITE] * bool(site.ENABLE_USER_SITE)] if site else []
    )
    return any(os.path.isfile(os.path.join(folder, "cudashim.pth")) for folder in folders)


def reach() -> None:
    paths = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    if not has_pth_file() and _FALLBACK not in paths:
        ledger.set_variable("PYTHONPATH", os.pathsep.join([_FALLBACK, *filter(None, paths)]))
