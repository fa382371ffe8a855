"""Getting the shim into child interpreters: a .pth file, or sitecustomize where that is not installed."""

from __future__ import annotations

import os
import sys

from .._core import ledger

_FALLBACK = os.path.join(os.path.dirname(__file__), "fallback")
_started = False


def install_in_child() -> None:
    """Called at interpreter start-up, perhaps twice."""
    global _started
    if _started:
        return
    _started = True
    from .._core import settings
    from .._core.errors import SettingError
    from .._lifecycle import install

    try:
        install(settings.resolve(), inherited=True)
    except SettingError as error:
        # Carrying on would run the program without the shim.
        sys.stderr.write(f"cudashim: {error}\n")
        os._exit(2)


def has_pth_file() -> bool:
    site = sys.modules.get("site")
    folders = (
        [*site.getsitepackages(), *[site.USER_SITE] * bool(site.ENABLE_USER_SITE)] if site else []
    )
    return any(os.path.isfile(os.path.join(folder, "cudashim.pth")) for folder in folders)


def reach_children() -> None:
    paths = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    if not has_pth_file() and _FALLBACK not in paths:
        ledger.set_variable("PYTHONPATH", os.pathsep.join([_FALLBACK, *filter(None, paths)]))
