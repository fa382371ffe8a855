"""Give the operators that a host-built library registered for CUDA a kernel on the backend.

The library's own kernels stay under the CUDA keys, and are reached by redispatching to those.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from cudashim._core import dispatch, ledger, private

from .calls import Runtime
from .rewrite_devices import OPERATOR_MARK


def route_new_ones(runtime: Runtime) -> None:
    for name in private.dispatch_get_all_op_names():
        if name.startswith(("aten::", "prim::", "prims::")):
            continue
        lines = private.dispatch_dump(name).splitlines()
        ours = {line.split(":")[0].split("[")[0] for line in lines if OPERATOR_MARK in line}
        if ours:
            _route(name, ours, runtime)


def _route(name: str, keys: set[str], runtime: Runtime) -> None:
    backend = dispatch.own_key()
    if keys & {"CUDA", "CompositeImplicitAutograd", "CompositeExplicitAutograd"}:
        is_differentiable = "CompositeImplicitAutograd" in keys and "CUDA" not in keys
        if _register(name, backend, _on_host(name, runtime, False)) and is_differentiable:
            _register(name, f"Autograd{backend}", _on_host(name, runtime, True))
    for layer in ("Autograd", "Autocast"):
        if f"{layer}CUDA" in keys:
            _register(name, layer + backend, _redispatcher(name, f"{layer}CUDA"))


def _register(name: str, key: str, kernel: Callable[..., Any]) -> bool:
    """A kernel that the program has for this backend itself is left in place."""
    if dispatch.has_kernel(name, key):
        return False
    namespace, _, operator = name.partition("::")
    library = torch.library.Library(namespace, "IMPL")
    library.impl(operator, kernel, key)
    ledger.on_undo(library._destroy)
    return True


def _redispatcher(name: str, key: str) -> Callable[..., Any]:
    namespace, _, operator = name.partition("::")
    packet, _, overload = operator.partition(".")
    keys = dispatch.key_set(key)

    def redispatch(*args: Any, **kwargs: Any) -> Any:
        found = getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")
        return found.redispatch(keys, *args, **kwargs)

    return redispatch


def _on_host(name: str, runtime: Runtime, differentiable: bool) -> Callable[..., Any]:
    kernel = _redispatcher(name, "CUDA")
    return lambda *args, **kwargs: runtime.call(kernel, args, kwargs, differentiable)
