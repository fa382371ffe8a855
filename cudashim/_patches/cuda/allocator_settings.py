"""PYTORCH_CUDA_ALLOC_CONF: options that the backend has reach it, and the rest do no harm."""

from __future__ import annotations

import os
import re
from types import ModuleType
from typing import Any

from ..._core import ledger, state, usage
from ..._core.registry import Hook, Record, ignored
from ..records import once_bound

_CUDA, _ANY_DEVICE = "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"
# torch's own parser reads both variables on every backend, and without CUDA refuses these keys.
_CUDA_ONLY = """backend release_lock_on_cudamalloc pinned_use_cuda_host_register
    graph_capture_record_stream_reuse pinned_reserve_segment_size_mb pinned_num_register_threads
    per_process_memory_fraction pinned_free_catch_all throw_on_cudamalloc_oom""".split()
_carried: str | None = None  # what we wrote in the vendor's variable


@state.on_uninstall
def _forget() -> None:
    global _carried
    _carried = None


def _options(value: str) -> list[str]:
    """A value in square brackets has commas of its own."""
    return re.findall(r"(?:[^,\[]|\[[^\]]*\]?)+", value.replace(" ", ""))


def _key(option: str) -> str:
    return option.partition(":")[0]


def _without_cuda_only(name: str, value: str) -> str:
    options = _options(value)
    dropped = [option for option in options if _key(option) in _CUDA_ONLY]
    if not dropped:
        return value
    usage.note(name, ignored(f"only CUDA's allocator has {', '.join(map(_key, dropped))}"))
    return ",".join(option for option in options if option not in dropped)


def _carry_over(value: str) -> None:
    """Only if the vendor's allocator has no settings yet: two variables at once is an error."""
    global _carried
    backend = state.bound()
    variable = backend.allocator_variable
    if not variable or os.environ.get(variable) != _carried or _ANY_DEVICE in os.environ:
        return
    options = _options(value)
    kept = [option for option in options if _key(option) in backend.allocator_options]
    # Ascend refuses expandable segments together with the other options.
    kept = [option for option in kept if option == "expandable_segments:True"] or kept
    _carried = ",".join(kept) or None
    ledger.set_variable(variable, _carried)
    if kept != options:
        usage.note(_CUDA, ignored(f"only {', '.join(kept) or 'nothing'} was carried over"))


def _follow_variables(torch: ModuleType) -> None:
    """Only the C library's copy is filtered, so the program reads back what it wrote."""
    putenv = os.putenv

    def put_filtered(name: Any, value: Any) -> None:
        variable = os.fsdecode(name)
        if variable in (_CUDA, _ANY_DEVICE) and state.patched:
            value = _without_cuda_only(variable, os.fsdecode(value))
            if variable == _CUDA:
                _carry_over(value)
            elif _carried and (own := state.bound().allocator_variable):
                ledger.set_variable(own, None)
        putenv(name, value)

    def put_all() -> None:
        for name in (_CUDA, _ANY_DEVICE):
            if name in os.environ:
                os.putenv(name, os.environ[name])

    ledger.on_undo(put_all)
    ledger.set_attribute(os, "putenv", put_filtered)
    put_all()


PATCHES: list[Record] = [Hook("torch", _follow_variables, only_if=once_bound)]
