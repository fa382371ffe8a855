"""`ProcessGroupNCCL`: programs name it for its options, or to make a group outside the world."""

from __future__ import annotations

import types
from datetime import timedelta
from types import ModuleType
from typing import Any

import torch.distributed as dist

from ..._core import devices, private, state, usage, views
from ..._core.registry import Patch, Record, emulated, ignored
from ..._core.wrappers import ModuleValue, converting
from . import groups

_TUNING = ignored("they tune NCCL's streams and kernels")


def _connect(library: str, store: Any, rank: int, size: int, timeout: timedelta) -> Any:
    """As init_process_group makes a library's own object."""
    plugin = dist.Backend._plugins.get(library.upper())
    if plugin is None:
        built_in = "Gloo" if library == "gloo" else library.upper()
        arguments = (timeout,) if library == "gloo" else ()
        return getattr(dist, f"ProcessGroup{built_in}")(store, rank, size, *arguments)
    if not plugin.extended_api:
        return plugin.creator_fn(store, rank, size, timeout)
    options = private.distributed_c10d._DistributedBackendOptions()
    options.store, options.group_rank, options.group_size = store, rank, size
    options.timeout, options.global_ranks_in_group = timeout, []
    return plugin.creator_fn(options, None)


class ProcessGroupNCCL:
    """Makes a group on the backend's library. None is an instance, for none has NCCL's methods."""

    __module__ = "torch.distributed.distributed_c10d"
    NCCL_CTA_POLICY_DEFAULT, NCCL_CTA_POLICY_EFFICIENCY, NCCL_CTA_POLICY_ZERO = range(3)

    class NCCLConfig(types.SimpleNamespace):
        pass

    class Options:
        def __init__(self, is_high_priority_stream: bool = False) -> None:
            usage.note("torch.distributed.ProcessGroupNCCL.Options", _TUNING)
            self.is_high_priority_stream = is_high_priority_stream
            self.config, self.backend = ProcessGroupNCCL.NCCLConfig(), "nccl"
            self._timeout = timedelta(minutes=10)

    def __new__(
        cls, store: Any, rank: int, size: int, options: Any = None, timeout: Any = None
    ) -> Any:
        if isinstance(options, timedelta):
            timeout = options
        timeout = timeout or getattr(options, "_timeout", timedelta(minutes=10))
        connection = _connect(groups._library(), store, rank, size, timeout)
        group = dist.ProcessGroup(store, rank, size)
        kind = dist.ProcessGroup.BackendType.CUSTOM
        group._set_default_backend(kind)
        group._register_backend(state.bound().device(None), kind, connection)
        return group


class _OnlyForLegacy(ModuleValue):
    """A torch that was built without NCCL has no such attribute, and native code must find none."""

    def __get__(self, module: ModuleType | None, owner: type | None = None) -> Any:
        if module is None:
            return self
        if views.frame_is_legacy(views.caller()):
            return self.legacy_value()
        if self.name not in vars(module):
            raise AttributeError(self.name)
        return vars(module)[self.name]


def _group_class(original: Any, patch: Patch) -> ModuleValue:
    return _OnlyForLegacy(patch, lambda: ProcessGroupNCCL)


_group_class.adds_attribute = True  # type: ignore[attr-defined]

_OWN_LIBRARY = emulated("it makes a group on the backend's library")
PATCHES: list[Record] = [
    Patch("torch.distributed:ProcessGroupNCCL", _group_class, _OWN_LIBRARY),
    Patch("torch.distributed.distributed_c10d:ProcessGroupNCCL", _group_class, _OWN_LIBRARY),
    Patch(
        "torch.distributed:ProcessGroup._get_backend",
        converting("device", devices.rename, position=0),
    ),
]
if not dist.is_available():
    PATCHES = []
