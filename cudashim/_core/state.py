"""What is installed right now. Plain module variables, because hot paths read them."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from .settings import Settings

if TYPE_CHECKING:
    from .._backends.base import Backend

lock = threading.RLock()
installed = False
settings = Settings()
patched = False  # False before torch is imported, and where CUDA is left alone
backend: Backend | None = None  # None until the backend is bound
recording = False
binder: Callable[[], Backend] | None = None  # given by each install, which knows the backends
is_native_package: Callable[[str], bool]  # given by _lifecycle, which knows the catalog

_resets: list[Callable[[], None]] = []
_at_uninstall: list[Callable[[], None]] = []


def bound() -> Backend:
    """The backend, chosen now if this is the first CUDA use. Its runtime is not started."""
    if backend is not None:
        return backend
    if binder is None:
        raise RuntimeError("cudashim is not installed. Call cudashim.install() first.")
    return binder()


# Module state has one of two lifetimes, and each module registers which.


def on_reset(forget: Callable[[], None]) -> Callable[[], None]:
    """For what is worked out from the settings or the backend, and so is dropped if they change."""
    _resets.append(forget)
    return forget


def on_uninstall(forget: Callable[[], None]) -> Callable[[], None]:
    """For what the program has set, such as seeds, which lasts until the shim is uninstalled."""
    _at_uninstall.append(forget)
    return forget


def reset() -> None:
    for forget in _resets:
        forget()


def unpatch() -> None:
    global patched, backend
    patched, backend = False, None
    for forget in _at_uninstall:
        forget()
    reset()


def _unlock_in_child() -> None:
    global lock
    lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_in_child)
