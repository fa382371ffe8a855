"""Memory snapshots: the vendor's where it has them, else a picture of the totals."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..._core import state
from ..._core.registry import DIRECT, Record, Support, degraded, ignored
from ..records import PublicNames
from . import memory

if TYPE_CHECKING:
    from torch.types import Device

    from ..._backends.base import Backend

PATCHES: list[Record] = []
cuda = PublicNames(PATCHES, "torch.cuda.memory", "torch.cuda")


def _vendors(backend: Backend, name: str) -> Callable[..., Any] | None:
    """Vendors keep these where CUDA does, in the `memory` module below their own."""
    if not backend.loaded:
        return None
    return getattr(getattr(backend.module, "memory", None), name, None)


def _snapshots(backend: Backend) -> Support:
    if backend.offers("memory_snapshot") or _vendors(backend, "_snapshot"):
        return DIRECT
    return degraded("a memory snapshot holds each device's totals, and no single allocation")


def _history(backend: Backend) -> Support:
    if _vendors(backend, "_record_memory_history"):
        return DIRECT
    return ignored("the backend keeps no history of allocations")


def _totals_as_segment(index: int) -> dict[str, Any]:
    allocated = memory.memory_allocated(index)
    reserved = max(allocated, memory.memory_reserved(index))
    blocks = [
        {"address": start, "size": size, "requested_size": size, "state": kind, "frames": []}
        for start, size, kind in (
            (0, allocated, "active_allocated"),
            (allocated, reserved - allocated, "inactive"),
        )
        if size
    ]
    return {
        "device": index,
        "address": 0,
        "stream": 0,
        "segment_type": "large",
        "segment_pool_id": (0, 0),
        "is_expandable": False,
        "total_size": reserved,
        **dict.fromkeys(("allocated_size", "active_size", "requested_size"), allocated),
        "blocks": blocks,
        "frames": [],
    }


@cuda.function(_snapshots)
def memory_snapshot(mempool_id: Any = None, include_traces: bool = True) -> Any:
    backend = state.bound()
    if backend.offers("memory_snapshot"):
        return backend.module.memory_snapshot(*([] if mempool_id is None else [mempool_id]))
    segments = map(_totals_as_segment, range(backend.device_count()))
    return [segment for segment in segments if segment["total_size"]]


@cuda.function(_snapshots)
def _snapshot(device: Device = None, augment_with_fx_traces: bool = False) -> Any:
    backend = state.bound()
    if own := _vendors(backend, "_snapshot"):
        return own()
    traces: list[list[Any]] = [[] for _ in range(backend.device_count())]
    return {"segments": memory_snapshot(), "device_traces": traces}


@cuda.function(_snapshots)
def _dump_snapshot(
    filename: Any = "dump_snapshot.pickle", augment_with_fx_traces: bool = False
) -> None:
    content = pickle.dumps(_snapshot())
    with open(filename, "wb") as file:
        file.write(content)


@cuda.function(_history)
def _record_memory_history(enabled: Any = "all", *args: Any, **kwargs: Any) -> None:
    own = _vendors(state.bound(), "_record_memory_history")
    if own is None:
        return
    # Vendors have the current signature only, and not its newest options.
    if isinstance(enabled, bool):
        own("all" if enabled else None)
    else:
        shared = {key: kwargs[key] for key in ("context", "stacks", "max_entries") if key in kwargs}
        own(enabled, *args[:3], **shared)
