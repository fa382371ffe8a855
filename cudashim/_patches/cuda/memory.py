"""Memory counters, the cache, and running out."""

from __future__ import annotations

import contextlib
import itertools
from collections import OrderedDict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ..._core import devices, state, usage, views
from ..._core.registry import (
    DIRECT,
    Patch,
    Record,
    Support,
    degraded,
    emulated,
    if_offered,
    ignored,
    nominal,
    unsupported,
)
from ..._core.wrappers import class_for_legacy, refuse, replace_for_legacy
from ..records import PublicNames

if TYPE_CHECKING:
    from torch.types import Device

    from ..._backends.base import Backend

PATCHES: list[Record] = []
cuda = PublicNames(PATCHES, "torch.cuda.memory", "torch.cuda")

_NOT_KEPT = unsupported("the backend keeps no such figure")
CACHE = if_offered("empty_cache", ignored("the backend has no cache to release"))
INFO = if_offered("mem_get_info", _NOT_KEPT)
_sampled_peaks: dict[tuple[int, str], int] = {}
state.on_uninstall(_sampled_peaks.clear)


def counters(backend: Backend) -> Support:
    keeps_any = backend.offers("memory_allocated") or backend.offers("memory_stats")
    return DIRECT if keeps_any else _NOT_KEPT


def peaks(backend: Backend) -> Support:
    if counters(backend) is DIRECT and not backend.offers("max_memory_allocated"):
        return degraded(
            "the backend keeps no peaks, so a peak is the largest figure that the program has read"
        )
    return counters(backend)


_FILLED_IN = nominal("of the figures that the backend lacks, those on blocks and pools are 0")
_FIGURES = """allocation segment active inactive_split allocated_bytes reserved_bytes active_bytes
    inactive_split_bytes requested_bytes"""
_FIELDS = ("current", "peak", "allocated", "freed")
_EVERY_KEY = [
    *(
        f"{figure}.{pool}.{field}"
        for figure in _FIGURES.split()
        for pool in ("all", "large_pool", "small_pool")
        for field in _FIELDS
    ),
    *(f"oversize_{kind}.{field}" for kind in ("allocations", "segments") for field in _FIELDS),
    *"num_alloc_retries num_ooms num_sync_all_streams num_device_alloc num_device_free".split(),
]
# The same, but for rounding and for blocks that wait on a stream.
_NEARLY = {
    "active": "allocation",
    "active_bytes": "allocated_bytes",
    "requested_bytes": "allocated_bytes",
}


def _kept_figures(device: Device) -> dict[str, int]:
    backend = state.bound()
    if not backend.started:  # as on CUDA, asking starts nothing
        return {}
    index = devices.existing_index(device)
    stats = backend.memory_stats(index)
    for kind in ("allocated_bytes", "reserved_bytes"):
        current = stats.get(f"{kind}.all.current")
        if current is not None and f"{kind}.all.peak" not in stats:
            peak = max(current, _sampled_peaks.get((index, kind), 0))
            stats[f"{kind}.all.peak"] = _sampled_peaks[index, kind] = peak
    return stats


@cuda.function(counters)
def memory_stats(device: Device = None) -> dict[str, Any]:
    """Every key that CUDA documents. Its own other allocator also gives 0 for what it lacks."""
    stats = _kept_figures(device)
    missing = [key for key in _EVERY_KEY if stats and key not in stats]
    if missing:
        usage.note("torch.cuda.memory_stats", _FILLED_IN)
    for key in missing:
        figure, _, rest = key.partition(".")
        stats[key] = stats.get(f"{_NEARLY.get(figure)}.{rest}", 0)
    return OrderedDict(sorted(stats.items()))


@cuda.function(counters)
def memory_stats_as_nested_dict(device: Device = None) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in memory_stats(device).items():
        *path, last = key.split(".")
        level = nested
        for part in path:
            level = level.setdefault(part, {})
        level[last] = value
    return nested


def _figure(key: str, device: Device) -> int:
    stats = _kept_figures(device)
    if key not in stats and any(stats.values()):
        usage.note(f"torch.cuda.memory_stats()[{key!r}]", _NOT_KEPT)
    return int(stats.get(key, 0))


@cuda.function(counters)
def memory_allocated(device: Device = None) -> int:
    return _figure("allocated_bytes.all.current", device)


@cuda.function(peaks)
def max_memory_allocated(device: Device = None) -> int:
    return _figure("allocated_bytes.all.peak", device)


@cuda.function(counters)
def memory_reserved(device: Device = None) -> int:
    return _figure("reserved_bytes.all.current", device)


@cuda.function(peaks)
def max_memory_reserved(device: Device = None) -> int:
    return _figure("reserved_bytes.all.peak", device)


@cuda.function()
def reset_peak_memory_stats(device: Device = None) -> None:
    index = devices.existing_index(device)
    state.bound().reset_peaks(index)
    for kind in ("allocated_bytes", "reserved_bytes"):
        _sampled_peaks.pop((index, kind), None)


@cuda.function(counters)
def memory_summary(device: Device = None, abbreviated: bool = False) -> str:
    backend, index = state.bound(), devices.existing_index(device)
    if backend.offers("memory_summary"):
        return str(backend.call("memory_summary", index))
    stats = _kept_figures(index)
    lines = [
        f"PyTorch CUDA memory summary, device ID {index} ({backend.name})",
        f"{'':18}{'Cur Usage':>18}{'Peak Usage':>18}",
    ]
    for title, kind in (
        ("Allocated memory", "allocated_bytes"),
        ("Reserved memory", "reserved_bytes"),
    ):
        if f"{kind}.all.current" in stats:
            lines.append(
                f"{title:18}{stats[f'{kind}.all.current']:>16,} B{stats[f'{kind}.all.peak']:>16,} B"
            )
    return "\n".join(lines) + "\n"


@cuda.function(INFO)
def mem_get_info(device: Device = None) -> tuple[int, int]:
    return state.bound().mem_get_info(devices.existing_index(device))


@cuda.function(CACHE)
def empty_cache() -> None:
    backend = state.bound()
    if backend.started and backend.offers("empty_cache"):
        backend.module.empty_cache()


_fractions: dict[int, float] = {}
state.on_uninstall(_fractions.clear)


@cuda.function(
    if_offered(
        "set_per_process_memory_fraction", ignored("the backend cannot cap a process's memory")
    )
)
def set_per_process_memory_fraction(fraction: float, device: Device = None) -> None:
    if not isinstance(fraction, float):
        raise TypeError("Invalid type for fraction argument, must be `float`")
    if not 0 <= fraction <= 1:
        raise ValueError(f"Invalid fraction value: {fraction}. Allowed range: 0~1")
    backend, index = state.bound(), devices.existing_index(device)
    if backend.offers("set_per_process_memory_fraction"):
        backend.call("set_per_process_memory_fraction", index, fraction)
    _fractions[index] = fraction


@cuda.function(emulated("the last value set"))
def get_per_process_memory_fraction(device: Device = None) -> float:
    return _fractions.get(devices.existing_index(device), 1.0)


@contextlib.contextmanager
def _no_effect(*args: Any, **kwargs: Any) -> Iterator[None]:
    yield


_HINT = ignored("a setting of CUDA's allocator")
cuda.add("memory_cached", replace_for_legacy(memory_reserved), counters)
cuda.add("max_memory_cached", replace_for_legacy(max_memory_reserved), peaks)
cuda.add(
    "reset_max_memory_allocated reset_max_memory_cached",
    replace_for_legacy(reset_peak_memory_stats),
)
cuda.forward(
    "reset_accumulated_memory_stats", ignored("the backend keeps no totals"), per_device=True
)
cuda.forward("host_memory_stats host_memory_stats_as_nested_dict", _NOT_KEPT)
cuda.forward(
    "reset_accumulated_host_memory_stats reset_peak_host_memory_stats",
    ignored("the backend keeps none"),
)
cuda.forward("get_allocator_backend", nominal("answered 'native'"), default="native")
cuda.add(
    "caching_allocator_enable _set_allocator_settings",
    replace_for_legacy(lambda *a, **k: None),
    _HINT,
)
cuda.add("caching_allocator_disabled", replace_for_legacy(_no_effect), _HINT)
_OWN_ALLOCATOR = unsupported("it works on CUDA's own allocator")
_pool_ids = itertools.count(1)


class MemPool:
    """A pool says which cache memory comes from, and that changes no result."""

    allocator = None

    def __init__(self, allocator: Any = None, *args: Any, **kwargs: Any) -> None:
        if allocator is not None:
            usage.note("torch.cuda.MemPool with an allocator", _OWN_ALLOCATOR)
        self.id = 0, next(_pool_ids)

    def use_count(self, *args: Any) -> None:
        usage.note("torch.cuda.MemPool.snapshot or use_count", _OWN_ALLOCATOR)

    snapshot = use_count


cuda.add("MemPool", class_for_legacy(MemPool), _HINT)
cuda.add("use_mem_pool", replace_for_legacy(_no_effect), _HINT)
cuda.add(
    """caching_allocator_alloc caching_allocator_delete CUDAPluggableAllocator
    change_current_allocator MemPoolContext""",
    refuse,
    _OWN_ALLOCATOR,
)
PublicNames(PATCHES, "torch.cuda").forward(
    "ipc_collect", ignored("shared memory is freed with its last user")
)


def _out_of_memory_init(original: Any, patch: Patch) -> Any:
    """Programs match CUDA's words, and libraries the vendor's. Errors from C come here too."""

    def __init__(self: BaseException, *args: Any) -> None:
        if (
            args
            and isinstance(args[0], str)
            and "CUDA out of memory" not in args[0]
            and views.redirecting()
        ):
            args = (f"CUDA out of memory. {args[0]}", *args[1:])
        original(self, *args)

    return __init__


PATCHES.append(Patch("torch:OutOfMemoryError.__init__", _out_of_memory_init))
