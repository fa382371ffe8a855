"""`torch`, for modules that are imported before it is."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any


class _Torch:
    def __getattr__(self, name: str) -> Any:
        return getattr(sys.modules.get("torch") or __import__("torch"), name)


if TYPE_CHECKING:
    import torch
else:
    torch = _Torch()

__all__ = ["torch"]
