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

from ..._core import devices, ledger, state, storage_notes, usage
from ..._core.registry import DIRECT, Hook, Patch, Record, Support, degraded, unsupported
from ..._core.wrappers import Args, Kwargs, wrap_for_legacy, wrap_unless_native

if TYPE_CHECKING:
    from ..._backends.base import Backend

_CALL = "a GPU tensor sent to another process"
_MUST_SHARE = unsupported(
    "the program asked for shared memory, and each process would get a copy of its own",
    "Keep the shared tensors on the host, or drop share_memory() if a copy will do.",
)
_MARK = "_cudashim_asked_to_share"


def _support(backend: Backend) -> Support:
    if backend.offers("share_storage"):
        return DIRECT
    return degraded("the receiver gets a copy, so neither process sees the other's later writes")


def _is_on_device(storage: Any) -> bool:
    return storage.device.type != "cpu" and devices.is_on_backend(storage.device)


def _receive(host: torch.UntypedStorage, index: int, must_share: bool = False) -> Any:
    backend = state.bound()
    # Here, since an error in the sender's queue thread would leave this process waiting.
    usage.note(_CALL, _MUST_SHARE if must_share else _support(backend))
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
    return _receive, (storage.cpu(), index, hasattr(storage, _MARK))


def _register(module: ModuleType) -> None:
    original = ForkingPickler._extra_reducers[torch.UntypedStorage]  # type: ignore[attr-defined]
    ForkingPickler.register(torch.UntypedStorage, functools.partial(_send, original))
    ledger.on_undo(lambda: ForkingPickler.register(torch.UntypedStorage, original))


def _share_memory(wrapped: Any, tensor: torch.Tensor, args: Args, kwargs: Kwargs) -> torch.Tensor:
    """It does nothing on a GPU, but tells that other processes' writes are meant to be seen."""
    if not _is_on_device(tensor):
        return wrapped(*args, **kwargs)  # type: ignore[no-any-return]
    if (storage := storage_notes.storage_of(tensor)) is not None:
        storage_notes.attach(storage, _MARK, True)
    return tensor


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
    Patch("torch:Tensor.share_memory_", wrap_unless_native(_share_memory)),
    Patch("torch:Tensor.is_shared", wrap_for_legacy(_is_shared)),
    Patch("torch:UntypedStorage._share_cuda_", wrap_unless_native(_share_cuda)),
]
