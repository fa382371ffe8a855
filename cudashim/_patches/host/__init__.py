"""Everything that only the cpu backend needs. No other patch mentions it.

Each record here either wraps a patch for real devices, or is a `Variant` of one of its functions.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..._core.registry import Replaceable, Variant

if TYPE_CHECKING:
    from ..._backends.base import Backend


def on_host(backend: Backend) -> bool:
    return backend.on_host


def variant(of: Replaceable[..., Any], function: Callable[..., Any]) -> Variant:
    return Variant(of, function, only_if=on_host)
