"""What cudashim.pth, or the sitecustomize that stands in for it, calls in a child interpreter."""

from __future__ import annotations

import os
import sys

_started = False


def install_in_child() -> None:
    """Called at interpreter start-up, perhaps twice."""
    global _started
    if _started:
        return
    _started = True
    from ..._core.errors import SettingError
    from .. import install
    from ..options import resolve
    from . import other_environments

    try:
        install(resolve(), inherited=True)
        other_environments.borrow()
    except SettingError as error:
        # Carrying on would run the program without the shim.
        sys.stderr.write(f"cudashim: {error}\n")
        os._exit(2)
