"""`--provide nvcc`: CUDA extensions are compiled for the host, and called with host copies."""

from __future__ import annotations

from cudashim._core import import_hook


def activate() -> None:
    from . import cpp_extension, library

    library.watch_loading()
    import_hook.when_imported("torch.utils.cpp_extension", cpp_extension.redirect)
