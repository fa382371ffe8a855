"""Questions for torch's dispatcher: a backend's keys, and which kernels an operator has."""

from __future__ import annotations

import functools
from typing import Any

from . import private, state


def own_key(layer: str = "") -> str:
    """The backend's key, as `XPU`, or one of its layers, as `AutogradXPU`."""
    return layer + str(private.dispatch_key_for_device(state.bound().device_type))


def is_key(name: str) -> bool:
    return private.parse_dispatch_key(name) is not None


def counterpart(cuda_key: str) -> str | None:
    """`AutogradCUDA` as `AutogradXPU`, and so on. None if the backend has no such key."""
    key = own_key(cuda_key.removesuffix("CUDA"))
    return key if is_key(key) else None


@functools.cache
def key_set(name: str) -> Any:
    return private.DispatchKeySet(private.dispatch_key_parse(name))


def has_kernel(operator: str, key: str) -> bool:
    """False too for an operator that this torch lacks."""
    exists = private.dispatch_has_kernel(operator)
    return bool(exists and private.dispatch_has_kernel_for_dispatch_key(operator, key))
