"""Memory counters, the cache, and running out."""

from __future__ import annotations

import contextlib
import os
from collections import OrderedDict
from collections.abc import Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ..._core import devices, ledger, state, usage, views
from ..._core.registry import (
    DIRECT,
    Hook,
    Patch,
    Record,
    Support,
    degraded,
    emulated,
    if_offered,
    ignored,
    nominal,
    unless_caveat,
    unsupported,
)
from ..._core.wrappers import refuse, replace_for_legacy
from ..records import PublicNames, once_bound

if TYPE_CHECKING:
    from ..._backends.base import Backend

PATCHES: list[Record] = []
cuda = PublicNames(PATCHES, "torch.cuda.memory", "torch.cuda")

_NOT_KEPT = unsupported("the backend keeps no such figure")
CACHE = if_offered("empty_cache", ignored("the backend has no cache to release"))
INFO = if_offered("mem_get_info", _NOT_KEPT)
_sampled_peaks: dict[tuple[int, str], int] = {}
state.on_uninstall(_sampled_peaks.clear)


def _kept(backend: Backend) -> Support:
    keeps_any = backend.offers("memory_allocated") or backend.offers("memory_stats")
    return DIRECT if keeps_any else _NOT_KEPT


counters = unless_caveat("memory", _kept)


def peaks(backend: Backend) -> Support:
    if counters(backend) is DIRECT and not backend.offers("max_memory_allocated"):
        return degraded(
            "the backend keeps no peaks, so a peak is the largest figure that the program has read"
        )
    return counters(backend)


@cuda.function(counters)
def memory_stats(device: Any = None) -> dict[str, Any]:
    index = devices.existing_index(device)
    stats = state.bound().memory_stats(index)
    for kind in ("allocated_bytes", "reserved_bytes"):
        if (
            current := stats.get(f"{kind}.all.current")
        ) is not None and f"{kind}.all.peak" not in stats:
            peak = max(current, _sampled_peaks.get((index, kind), 0))
            stats[f"{kind}.all.peak"] = _sampled_peaks[index, kind] = peak
    for field in ("current", "peak"):
        if f"allocated_bytes.all.{field}" in stats:
            stats.setdefault(f"active_bytes.all.{field}", stats[f"allocated_bytes.all.{field}"])
    return OrderedDict(sorted(stats.items()))


@cuda.function(counters)
def memory_stats_as_nested_dict(device: Any = None) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in memory_stats(device).items():
        *path, last = key.split(".")
        level = nested
        for part in path:
            level = level.setdefault(part, {})
        level[last] = value
    return nested


def _figure(key: str, device: Any) -> int:
    stats = memory_stats(device)
    if key not in stats and state.bound().started and any(stats.values()):
        usage.note(f"torch.cuda.memory_stats()[{key!r}]", _NOT_KEPT)
    return int(stats.get(key, 0))


@cuda.function(counters)
def memory_allocated(device: Any = None) -> int:
    return _figure("allocated_bytes.all.current", device)


@cuda.function(peaks)
def max_memory_allocated(device: Any = None) -> int:
    return _figure("allocated_bytes.all.peak", device)


@cuda.function(counters)
def memory_reserved(device: Any = None) -> int:
    return _figure("reserved_bytes.all.current", device)


@cuda.function(peaks)
def max_memory_reserved(device: Any = None) -> int:
    return _figure("reserved_bytes.all.peak", device)


@cuda.function()
def reset_peak_memory_stats(device: Any = None) -> None:
    index = devices.existing_index(device)
    state.bound().reset_peaks(index)
    for kind in ("allocated_bytes", "reserved_bytes"):
        _sampled_peaks.pop((index, kind), None)


@cuda.function(counters)
def memory_summary(device: Any = None, abbreviated: bool = False) -> str:
    backend, index = state.bound(), devices.existing_index(device)
    if backend.offers("memory_summary"):
        return str(backend.call("memory_summary", index))
    stats = memory_stats(index)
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
def mem_get_info(device: Any = None) -> tuple[int, int]:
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
def set_per_process_memory_fraction(fraction: float, device: Any = None) -> None:
    if not isinstance(fraction, float):
        raise TypeError("Invalid type for fraction argument, must be `float`")
    if not 0 <= fraction <= 1:
        raise ValueError(f"Invalid fraction value: {fraction}. Allowed range: 0~1")
    backend, index = state.bound(), devices.existing_index(device)
    if backend.offers("set_per_process_memory_fraction"):
        backend.call("set_per_process_memory_fraction", index, fraction)
    _fractions[index] = fraction


@cuda.function(emulated("the last value set"))
def get_per_process_memory_fraction(device: Any = None) -> float:
    return _fractions.get(devices.existing_index(device), 1.0)


@cuda.function(if_offered("memory_snapshot", _NOT_KEPT))
def memory_snapshot(mempool_id: Any = None, include_traces: bool = True) -> Any:
    return state.bound().module.memory_snapshot(*([] if mempool_id is None else [mempool_id]))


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
    "caching_allocator_enable _set_allocator_settings _record_memory_history",
    replace_for_legacy(lambda *a, **k: None),
    _HINT,
)
cuda.add("caching_allocator_disabled", replace_for_legacy(_no_effect), _HINT)
cuda.add(
    """caching_allocator_alloc caching_allocator_delete CUDAPluggableAllocator change_current_allocator MemPool
    MemPoolContext use_mem_pool _dump_snapshot _snapshot""",
    refuse,
    unsupported("it works on CUDA's own allocator"),
)
PublicNames(PATCHES, "torch.cuda").forward(
    "ipc_collect", ignored("no memory is shared between processes")
)


def _out_of_memory_init(original: Any, patch: Patch) -> Any:
    """Errors raised in C come through here too. Programs match CUDA's words, and libraries the vendor's."""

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


def _carry_allocator_settings(torch: ModuleType) -> None:
    """Only options that the vendor documents, and only if it has no settings of its own: both at once is an error."""
    backend = state.bound()
    asked, variable = os.environ.get("PYTORCH_CUDA_ALLOC_CONF"), backend.allocator_variable
    if not asked or not variable or variable in os.environ or "PYTORCH_ALLOC_CONF" in os.environ:
        return
    options = [option.strip() for option in asked.split(",")]
    kept = [option for option in options if option.partition(":")[0] in backend.allocator_options]
    # Ascend refuses expandable segments together with the other options.
    kept = [option for option in kept if option == "expandable_segments:True"] or kept
    if kept:
        ledger.set_variable(variable, ",".join(kept))
    if kept != options:
        usage.note(
            "PYTORCH_CUDA_ALLOC_CONF",
            ignored(f"only {', '.join(kept) or 'nothing'} was carried over"),
        )


PATCHES.append(Hook("torch", _carry_allocator_settings, only_if=once_bound))
