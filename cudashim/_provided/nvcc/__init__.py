"""`--provide nvcc`: CUDA extensions are compiled for the host, and their kernels run there."""

from __future__ import annotations

import os
from types import ModuleType

from cudashim._core import import_hook


def activate() -> None:
    if os.name != "posix":
        return  # torch's own error about a missing toolkit stands
    from . import library

    library.watch_loading()
    import_hook.when_imported("torch.utils.cpp_extension", _redirect_builds)


def _redirect_builds(module: ModuleType) -> None:
    from . import cpp_extension

    cpp_extension.redirect(module)
