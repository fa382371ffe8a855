"""Storages: placing them, and reading where they are."""

from __future__ import annotations

from typing import Any

import torch

from ..._core import devices, private, state, usage, views
from ..._core.registry import Patch, Record, unsupported
from ..._core.wrappers import (
    KEYWORD_ONLY,
    Args,
    Kwargs,
    argument,
    converting,
    shown_property,
    wrap_for_legacy,
    wrap_unless_native,
)
from ..records import PublicNames


def move(storage: Any, device: Any, non_blocking: bool = False) -> Any:
    """A storage on a translated device, as a copy unless it is there already."""
    if not state.bound().has_storages():
        usage.note(
            "torch.UntypedStorage.cuda",
            unsupported("the device has no storages", "Move the tensor instead."),
        )
    if device.index is None:
        device = state.bound().device(state.bound().current_device())
    if storage.device == device:
        return storage
    # Through a tensor, since not every backend has the device context that Storage.to needs.
    copy = torch.empty(storage.nbytes(), dtype=torch.uint8, device=device).untyped_storage()
    copy.copy_(storage, non_blocking)
    return copy


def _cuda(wrapped: Any, storage: Any, args: Args, kwargs: Kwargs) -> Any:
    device = argument(args, kwargs, 0, "device")
    target = torch.device("cuda") if device is None else device
    return move(
        storage, devices.translate(target), argument(args, kwargs, 1, "non_blocking", False)
    )


def _to(wrapped: Any, storage: Any, args: Args, kwargs: Kwargs) -> Any:
    asked = kwargs.get("device")
    device = devices.translate(asked)
    if not devices.means_cuda(asked):
        return wrapped(*args, **kwargs)
    return move(storage, device, kwargs.get("non_blocking", False))


def _constructor(original: Any, patch: Patch) -> Any:
    return staticmethod(
        converting("device", devices.translate, position=KEYWORD_ONLY)(original, patch)
    )


def _is_cuda(original: Any, patch: Patch) -> property:
    def is_cuda(self: Any) -> bool:
        real = self.device
        return real.type == "cuda" or (
            views.frame_is_legacy(views.caller()) and devices.is_on_backend(real)
        )

    return property(is_cuda)


def _legacy_class(wrapped: Any, storage: Any, args: Args, kwargs: Kwargs) -> Any:
    """What `Tensor.storage_type()` and `TypedStorage.type()` go by."""
    if devices.show(storage._untyped_storage.device).type != "cuda":
        return wrapped(*args, **kwargs)
    name = private.dtype_to_storage_type_map().get(storage.dtype, "")
    return getattr(torch.cuda, name, None)


def _is_instance(wrapped: Any, kind: Any, args: Args, kwargs: Kwargs) -> bool:
    (storage,) = args
    is_ours = type(storage) is torch.TypedStorage and storage._get_legacy_storage_class() is kind
    return is_ours or bool(wrapped(storage))


PATCHES: list[Record] = [
    Patch("torch:TypedStorage._get_legacy_storage_class", wrap_unless_native(_legacy_class)),
    Patch("torch.storage:_LegacyStorageMeta.__instancecheck__", wrap_for_legacy(_is_instance)),
    Patch("torch:UntypedStorage.__new__", _constructor),
    Patch("torch:UntypedStorage.cuda", wrap_unless_native(_cuda)),
    Patch("torch:UntypedStorage.to", wrap_unless_native(_to)),
]
for _class in ("UntypedStorage", "TypedStorage"):
    PATCHES += [
        Patch(f"torch:{_class}.device", shown_property(devices.show)),
        Patch(f"torch:{_class}.is_cuda", _is_cuda),
    ]

# These build an UntypedStorage on "cuda", so they work as they are.
_KINDS = "BFloat16 Bool Byte Char ComplexDouble ComplexFloat Double Float Half Int Long Short"
PublicNames(PATCHES, "torch.cuda").add(" ".join(f"{kind}Storage" for kind in _KINDS.split()), None)
