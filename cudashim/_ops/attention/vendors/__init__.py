"""Vendors' fused kernels. Each file has a `ROUTE`, and `is_offered(device_type)`.

XPU and MPS have none here: SDPA is their fused kernel.
"""

from __future__ import annotations

import functools

from ...._core import state
from ..problem import Route
from . import hpu, npu, packed_flash


@functools.cache
def routes_for(device_type: str) -> tuple[Route, ...]:
    if device_type in ("cpu", "meta"):
        return ()
    vendors = (npu, hpu, packed_flash)
    return tuple(vendor.ROUTE for vendor in vendors if vendor.is_offered(device_type))


state.on_reset(routes_for.cache_clear)
