"""Notes that we keep on a storage. They die with it, and are never saved."""

from __future__ import annotations

import ctypes
from typing import Any

import torch

from . import private

_untyped_storage = private.TensorBase.untyped_storage
_is_overridden = private.has_torch_function_unary
_NO_DISPATCH = torch.Tensor.__torch_dispatch__
# Older torch lets the garbage collector empty a live storage's __dict__, if a dead cycle held it.
# torch.save makes such a cycle.
_COLLECTOR_CLEARS_STORAGES = torch.__version__ < "2.13"


def storage_of(tensor: torch.Tensor) -> Any:
    """None for sparse tensors, and for the wrappers that transforms and compilers work with."""
    kind = type(tensor)
    if kind is not torch.Tensor and getattr(kind, "__torch_dispatch__", None) is not _NO_DISPATCH:
        return None
    try:
        if not _is_overridden(tensor):
            return _untyped_storage(tensor)
        with private.DisableTorchFunction():
            return _untyped_storage(tensor)
    except RuntimeError:
        return None


def attach(storage: torch.UntypedStorage, name: str, value: object) -> None:
    """Set an attribute that lasts as long as the storage does."""
    setattr(storage, name, value)
    if _COLLECTOR_CLEARS_STORAGES:
        ctypes.pythonapi.PyObject_GC_UnTrack(ctypes.py_object(storage))
