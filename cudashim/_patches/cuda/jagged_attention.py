"""Send attention over jagged tensors to the packed operators, as torch does on CUDA."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from ..._core import state
from ..._core.registry import Patch, Record
from ..._core.wrappers import Args, Kwargs, wrap_unless_native

_JAGGED = "torch.nested._internal.sdpa"


def _can_use_efficient(
    wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs
) -> Any:
    """Off CUDA, jagged tensors have only a plain route, which refuses a causal mask and views."""
    params, backend = args[0], state.backend
    is_served = params.attn_mask is None and params.query.size(1) == params.key.size(1)
    if backend and is_served and params.query.device.type == backend.device_type:
        return not sys.modules[_JAGGED]._can_use_math_sdpa_jagged(params)
    return wrapped(*args, **kwargs)


PATCHES: list[Record] = [
    Patch(f"{_JAGGED}:can_use_efficient_attention", wrap_unless_native(_can_use_efficient))
]
