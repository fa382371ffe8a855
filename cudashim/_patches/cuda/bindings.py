"""The `torch._C._cuda_*` functions that test helpers and copied training code call directly.

A build without CUDA lacks them, and torch looks for them to learn what it was built with. So they
exist for legacy callers only. The names were checked on torch 2.8 and 2.13.
"""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..._core import ledger, views
from ..._core.registry import Hook, Record
from ..._core.wrappers import replace_for_legacy
from ..records import PublicNames
from . import device, memory, probes, streams


def _exchange_device(index: int) -> int:
    if index < 0:
        return -1
    previous = device.current_device()
    device.set_device(index)
    return previous


def _set_stream(stream_id: int, device_index: int, device_type: int) -> None:
    identity = {"stream_id": stream_id, "device_index": device_index, "device_type": device_type}
    streams.set_stream(streams.new_stream(**identity))


def _get_current_stream(index: int) -> tuple[int, int, int]:
    stream = streams.current_stream(index)
    return stream.stream_id, stream.device_index, stream.device_type


def _compiled_version() -> int:
    major, minor = map(int, probes.CUDA_VERSION.split("."))
    return major * 1000 + minor * 10


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "_cuda_init": device.init,
    "_cuda_getDevice": device.current_device,
    "_cuda_setDevice": device.set_device,
    "_cuda_getDeviceCount": device.device_count,
    "_cuda_exchangeDevice": _exchange_device,
    "_cuda_maybeExchangeDevice": _exchange_device,
    "_cuda_synchronize": device.synchronize,
    "_cuda_setStream": _set_stream,
    "_cuda_getCurrentStream": _get_current_stream,
    "_cuda_emptyCache": memory.empty_cache,
    "_cuda_resetPeakMemoryStats": memory.reset_peak_memory_stats,
    "_cuda_getCompiledVersion": _compiled_version,
    "_cuda_sleep": streams._sleep,
    "_host_emptyCache": lambda: None,  # no pinned memory is cached on CUDA's behalf
    "_cuda_clearCublasWorkspaces": lambda: None,  # there are none to clear
}


def _supply_missing(module: ModuleType) -> None:
    def __getattr__(name: str) -> Any:
        if name in _FUNCTIONS and views.frame_is_legacy(views.caller()):
            return _FUNCTIONS[name]
        raise AttributeError(f"module 'torch._C' has no attribute {name!r}")

    ledger.set_attribute(module, "__getattr__", __getattr__)


PATCHES: list[Record] = [Hook("torch._C", _supply_missing)]
for _name, _function in _FUNCTIONS.items():
    PublicNames(PATCHES, "torch._C").add(_name, replace_for_legacy(_function))
