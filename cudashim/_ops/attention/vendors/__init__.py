"""Vendors' fused kernels. Each file has its `ROUTES`, and `is_offered(device_type)`.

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
    return tuple(route for one in vendors if one.is_offered(device_type) for route in one.ROUTES)


state.on_reset(routes_for.cache_clear)
