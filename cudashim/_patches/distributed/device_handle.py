"""DeviceMesh and fully_shard drive a device through its module, and expect CUDA's names there."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch.distributed as dist

from ..._core import state
from ..._core.registry import Patch, Record
from ..._core.wrappers import Args, Kwargs, wrap_unless_native
from ..cuda import device, streams

_WHERE_MISSING = {
    "current_device": device.current_device,
    "device_count": device.device_count,
    "is_available": device.is_available,
    "is_initialized": device.is_initialized,
    "set_device": device.set_device,
    "synchronize": device.synchronize,
}
# All or none, since emulated streams and the module's own events do not mix.
_WITHOUT_STREAMS = {
    "Event": streams.new_event,
    "Stream": streams.new_stream,
    "current_stream": streams.current_stream,
    "stream": streams.stream,
}


class _Completed:
    def __init__(self, module: Any, additions: dict[str, Any]) -> None:
        vars(self).update(additions, _module=module)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_module"), name)


def _get_device_handle(
    wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs
) -> Any:
    module, backend = wrapped(*args, **kwargs), state.backend
    if backend is None or module is not backend.module:
        return module
    additions: dict[str, Any] = {
        name: value for name, value in _WHERE_MISSING.items() if not hasattr(module, name)
    }
    if not backend.offers("Stream"):
        additions.update(_WITHOUT_STREAMS)
    return _Completed(module, additions) if additions else module


_HOLDERS = (
    *(
        f"torch.distributed.fsdp._fully_shard._fsdp_{name}"
        for name in ("collectives", "init", "param_group", "state")
    ),
    "torch.distributed.tensor._random",
)
PATCHES: list[Record] = [
    Patch(
        "torch.distributed.device_mesh:_get_device_handle",
        wrap_unless_native(_get_device_handle),
        aliases=_HOLDERS,
    )
]
if not dist.is_available():
    PATCHES = []
