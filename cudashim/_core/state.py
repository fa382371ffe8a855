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
rename_only = False  # placing a tensor needs nothing but a new device name
plain_host = False  # the cpu backend, with no calls to count
bind: Callable[[], Backend] = NotImplemented  # supplied by the lifecycle, which knows the backends

_resets: list[Callable[[], None]] = []


def bound() -> Backend:
    """The backend, chosen now if this is the first CUDA use. Its runtime is not started."""
    return backend or bind()


def on_reset(forget: Callable[[], None]) -> Callable[[], None]:
    """Register a function that drops whatever was worked out from the settings or the backend."""
    _resets.append(forget)
    return forget


def reset() -> None:
    for forget in _resets:
        forget()


def _unlock_in_child() -> None:
    global lock
    lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_in_child)
