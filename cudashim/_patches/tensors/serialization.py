"""Checkpoints: NVIDIA's files load here, and ours are what CUDA would have written."""

from __future__ import annotations

import contextlib
import copyreg
import sys
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch
import wrapt

from ..._core import devices, ledger, private, state, usage, views
from ..._core.registry import Patch, Record, degraded
from ..._core.wrappers import Args, Kwargs, Wrapper, argument, with_argument, wrap_unless_native
from ..._ops.float64.held import hold
from ..._ops.float64.tensor import SAVED_AS
from ..records import once_bound
from . import placement, storages

if TYPE_CHECKING:
    from ..._backends.base import Backend


Edit = Callable[[dict[Any, Any]], dict[Any, Any]]


class _Saving(threading.local):
    depth = 0


class _Loading(threading.local):
    refills: list[Callable[[], Any]] | None = None


class _Editing(threading.local):
    edit: Edit | None = None


_saving, _loading, _editing = _Saving(), _Loading(), _Editing()
# Where the rebuilding functions take a tensor's metadata, and the keys that torch itself writes.
_METADATA_AT = {private.rebuild_tensor_v2: 6, private.rebuild_tensor_v3: 7}
_PORTABLE_METADATA = ("conj", "neg")


@contextlib.contextmanager
def editing(edit: Edit) -> Iterator[None]:
    """Pass each dictionary that is saved or loaded in this block through `edit`."""
    outer, _editing.edit = _editing.edit, edit
    try:
        yield
    finally:
        _editing.edit = outer


def _edited(value: object) -> Any:
    return _editing.edit(value) if _editing.edit and type(value) is dict else value


def _tag(storage: torch.UntypedStorage) -> str | None:
    real = getattr(storage, SAVED_AS, None) or storage.device
    shown = devices.show(real)
    if shown is real:
        return None
    usage.account(_SAVE)
    return f"cuda:{shown.index or 0}"


def _restore(storage: torch.UntypedStorage, location: str) -> Any:
    cuda = devices.as_cuda(location)
    if cuda is None:
        return None
    usage.account(_LOAD)
    count = state.bound().device_count()
    if (cuda.index or 0) >= count:
        raise RuntimeError(
            f"Attempting to deserialize object on CUDA device {cuda.index or 0} but "
            f"torch.cuda.device_count() is {count}. Please use torch.load with map_location to "
            "map your storages to an existing device."
        )
    return place_loaded(storage, devices.translate(cuda))


def place_loaded(storage: Any, device: torch.device) -> Any:
    """Put a storage that has just been read from a file on a translated device."""
    if state.bound().has_storages():
        return storages.move(storage, device)
    storage._cudashim_destination = device  # each tensor moves as it is rebuilt
    return storage


class _Registry(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """torch's list of taggers and deserializers, with ours first when torch reads it.

    Plugins hold this list and edit it by position, so nothing is inserted into it.
    """

    def __iter__(self) -> Iterator[Any]:
        if (
            sys._getframe(1).f_globals.get("__name__") == "torch.serialization"
            and views.redirecting()
        ):
            return iter([(0, _tag, _restore), *self.__wrapped__])
        return iter(self.__wrapped__)


def _reduce_device(device: torch.device) -> Any:
    """Libraries keep real devices in their attributes. Copies of those must stay real."""
    return (devices.show(device) if _saving.depth and views.redirecting() else device).__reduce__()


def _save(original: Any, patch: Patch) -> Wrapper:
    def call(wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs) -> Any:
        if args:
            args = (_edited(args[0]), *args[1:])
        _saving.depth += 1
        try:
            return wrapped(*args, **kwargs)
        finally:
            _saving.depth -= 1

    if torch.device not in copyreg.dispatch_table:
        copyreg.pickle(torch.device, _reduce_device)
        ledger.on_undo(lambda: copyreg.dispatch_table.pop(torch.device, None) and None)
    return Wrapper(original, call, patch)


def _reduce_tensor(
    wrapped: Callable[..., Any], tensor: torch.Tensor, args: Args, kwargs: Kwargs
) -> Any:
    rebuild, parts, *rest = wrapped(*args, **kwargs)
    if rebuild is private.rebuild_device_tensor_from_cpu_tensor:
        # Devices with no storage, such as XLA's, are saved as a host copy and a device string.
        parts = (*parts[:2], str(devices.show(torch.device(parts[2]))), *parts[3:])
    elif len(parts) - 1 == _METADATA_AT.get(rebuild):
        # A plugin may note its private layout here, though the data is saved in the usual one.
        kept = {key: value for key, value in parts[-1].items() if key in _PORTABLE_METADATA}
        parts = (*parts[:-1], kept) if kept else parts[:-1]
    return (rebuild, parts, *rest)


def _rebuild_tensor(
    wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs
) -> Any:
    storage, *layout = args
    if destination := getattr(storage._untyped_storage, "_cudashim_destination", None):
        if hasattr(storage, "_cudashim_in_use"):
            usage.note(
                "torch.load",
                degraded("tensors that shared memory in the file are separate on this device"),
            )
        storage._cudashim_in_use = True
        staged = wrapped(*args, **kwargs)
        return _filled(lambda: staged.to(destination))
    device = storage._untyped_storage.device
    if not placement.lacks(device, storage.dtype):
        return wrapped(*args, **kwargs)
    is_exact = placement.keeps_exact()

    def convert() -> torch.Tensor:
        """The device has only the file's bytes, which it can hold whatever they mean."""
        values = torch.empty(0, dtype=storage.dtype, device="cpu")
        values.set_(storage._untyped_storage.cpu())
        if is_exact:
            return values
        return values.to(placement.narrow("torch.load", storage.dtype)).to(device)

    if not hasattr(storage, "_cudashim_converted"):  # kept, so that views still share memory
        storage._cudashim_converted = _filled(convert)._typed_storage()
    tensor = wrapped(storage._cudashim_converted, *layout, **kwargs)
    return hold(tensor, device) if is_exact else tensor


def _filled(convert: Callable[[], torch.Tensor]) -> torch.Tensor:
    """A converted copy, which is made again if the file's data is yet to be read (old format)."""
    tensor = convert()
    if _loading.refills is not None:
        _loading.refills.append(lambda: tensor.detach().copy_(convert()))
    return tensor


def refilling_afterwards(
    wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs
) -> Any:
    refills: list[Callable[[], Any]] = []
    outer, _loading.refills = _loading.refills, refills
    try:
        result = wrapped(*args, **kwargs)
    finally:
        _loading.refills = outer
    for refill in refills:
        refill()
    return result


def _is_zip_archive(file: Any) -> bool:
    with private.open_file_like(file, "rb") as opened:
        return bool(private.is_zipfile(opened))


def _load(wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs) -> Any:
    """torch's own load goes through the registry. torch_npu's reads `map_location` itself."""
    where = argument(args, kwargs, 1, "map_location")
    is_plugins = wrapped.__module__ != "torch.serialization"
    if is_plugins and isinstance(where, (str, torch.device)) and devices.as_cuda(where):
        if _is_zip_archive(argument(args, kwargs, 0, "f")):
            where = devices.rename(where)
        else:  # given a device, it would load on the host, and move only the tensors that it finds
            where = private.get_restore_location(where)
        args, kwargs = with_argument(args, kwargs, 1, "map_location", where)
    return _edited(wrapped(*args, **kwargs))


def _may_convert(backend: Backend) -> bool:
    """Whether a loaded tensor may need more than its storage moved: it is float64, or lazy."""
    return backend.float64 is not True or backend.lazy_tensors is not False


_SAVE = Patch("torch.serialization:save", _save, aliases=("torch",))
_LOAD = Patch("torch:load")
PATCHES: list[Record] = [
    _SAVE,
    _LOAD,
    Patch("torch:load", wrap_unless_native(_load), only_if=once_bound),
    Patch("torch.serialization:_package_registry", lambda original, patch: _Registry(original)),
    Patch("torch:Tensor._reduce_ex_internal", wrap_unless_native(_reduce_tensor)),
    Patch(
        "torch._utils:_rebuild_tensor", wrap_unless_native(_rebuild_tensor), only_if=_may_convert
    ),
    # On every backend, since the load itself may be what binds one.
    Patch("torch.serialization:_legacy_load", wrap_unless_native(refilling_afterwards)),
]
