"""GPU tensors sent to another process: through a queue, as arguments, or from a loader's worker.

torch can share only host and CUDA memory. Any other fails in the queue's own thread, and the
receiver waits for ever. A plugin that shares its tensors itself never gets as far as the storage.
"""

from __future__ import annotations

import functools
from multiprocessing.reduction import ForkingPickler
from types import ModuleType
from typing import TYPE_CHECKING, Any

import torch

from ..._core import devices, ledger, state, usage
from ..._core.registry import DIRECT, Hook, Patch, Record, Support, degraded, unsupported
from ..._core.wrappers import Args, Kwargs, wrap_for_legacy, wrap_unless_native

if TYPE_CHECKING:
    from ..._backends.base import Backend

_CALL = "a GPU tensor sent to another process"


def _support(backend: Backend) -> Support:
    if backend.offers("share_storage"):
        return DIRECT
    return degraded("the receiver gets a copy, so neither process sees the other's later writes")


def _is_on_device(storage: Any) -> bool:
    return storage.device.type != "cpu" and devices.is_on_backend(storage.device)


def _receive(host: torch.UntypedStorage, index: int) -> Any:
    backend = state.bound()
    # Here, since an error in the sender's queue thread would leave this process waiting.
    usage.note(_CALL, _support(backend))
    backend.claim(index)
    if backend.offers("share_storage"):
        return backend.module.open_shared_storage(host, index)
    as_bytes = torch.empty(0, dtype=torch.uint8, device="cpu").set_(host)
    return as_bytes.to(backend.device(index)).untyped_storage()


def _send(reduce: Any, storage: torch.UntypedStorage) -> Any:
    if not _is_on_device(storage):
        return reduce(storage)
    backend = state.bound()
    index = backend.index_of(storage.device)
    if backend.offers("share_storage"):
        return _receive, (backend.module.share_storage(storage), index)
    return _receive, (storage.cpu(), index)


def _register(module: ModuleType) -> None:
    original = ForkingPickler._extra_reducers[torch.UntypedStorage]  # type: ignore[attr-defined]
    ForkingPickler.register(torch.UntypedStorage, functools.partial(_send, original))
    ledger.on_undo(lambda: ForkingPickler.register(torch.UntypedStorage, original))


def _is_shared(wrapped: Any, tensor: torch.Tensor, args: Args, kwargs: Kwargs) -> bool:
    """CUDA memory always counts as shared."""
    return _is_on_device(tensor) or bool(wrapped(*args, **kwargs))


def _share_cuda(wrapped: Any, storage: Any, args: Args, kwargs: Kwargs) -> None:
    if not _is_on_device(storage):
        raise RuntimeError("_share_cuda_: only available on CUDA")
    advice = "Send the tensor itself, through torch.multiprocessing."
    usage.note("torch.UntypedStorage._share_cuda_", unsupported("it makes a CUDA handle", advice))


PATCHES: list[Record] = [
    Hook("torch.multiprocessing", _register),
    Patch("torch:Tensor.is_shared", wrap_for_legacy(_is_shared)),
    Patch("torch:UntypedStorage._share_cuda_", wrap_unless_native(_share_cuda)),
]
