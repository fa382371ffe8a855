"""torch's dispatcher: a backend's keys, and the kernels that an operator has."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

from . import private, state

_ours: set[tuple[str, str]] = set()  # each operator and key that we have given a kernel
state.on_uninstall(_ours.clear)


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


def has_vendors_kernel(operator: str) -> bool:
    """Whether the backend came with a kernel for it. One of ours is no faster than our own code."""
    return has_kernel(operator, own_key()) and (operator, own_key()) not in _ours


def set_kernel(
    library: Any, operator: str, key: str, kernel: Callable[..., Any], with_keyset: bool = False
) -> None:
    """Below `Library.impl`, which on older torch refuses anybody's second kernel from Python."""
    if not has_kernel(operator, key):
        _ours.add((operator, key))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch warns when a kernel takes another's place
        library.m.impl(operator, key, kernel, with_keyset)
