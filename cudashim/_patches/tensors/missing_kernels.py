"""Operators that the device has no kernel for go through the host, if nothing else serves."""

from __future__ import annotations

import os
from types import ModuleType
from typing import TYPE_CHECKING, Any

import torch

from ..._core import dispatch, ledger, patcher, private, state
from ..._core.registry import Hook, Kernel, Record
from ..._ops import host_route
from ..records import once_bound

if TYPE_CHECKING:
    from torch.library import OpOverload

_COMPOSITES = (
    "CompositeImplicitAutograd",
    "CompositeExplicitAutograd",
    "CompositeExplicitAutogradNonFunctional",
)


def _through_the_host(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    """A view of a copy would share no memory, and so is refused."""
    is_view = host_route.is_view(op) or torch.Tag.inplace_view in op.tags
    if is_view or not any(dispatch.has_kernel(op.name(), key) for key in ("CPU", *_COMPOSITES)):
        cause = "it is a view, which a copy cannot be" if is_view else "neither has the host"
        raise NotImplementedError(
            f"cudashim: {state.bound().name} has no kernel for {op.name()}, and {cause}. "
            "Pass --backend cpu to run the program on the CPU."
        )
    return host_route.compute(op, args, kwargs, host_route.NO_KERNEL)


def _only_the_host_has(operator: str) -> bool:
    others = dispatch.own_key(), *_COMPOSITES
    return dispatch.has_kernel(operator, "CPU") and not any(
        dispatch.has_kernel(operator, key) for key in others
    )


def _register(module: ModuleType) -> None:
    backend, key = state.bound(), dispatch.own_key()
    if backend.fallback_variable is not None:
        # Its own fallback is switched on only as torch loads, and otherwise raises. That one
        # cannot be replaced, but a kernel comes before it.
        if backend.fallback_variable not in os.environ:
            missing = filter(_only_the_host_has, private.dispatch_get_all_op_names())
            patcher.apply(Kernel(name, key, _through_the_host, optional=True) for name in missing)
    elif not private.dispatch_has_backend_fallback(private.dispatch_key_parse(key)):
        library = torch.library.Library("_", "IMPL")
        library.fallback(_through_the_host, key)
        ledger.on_undo(library._destroy)


PATCHES: list[Record] = [Hook("torch", _register, only_if=once_bound)]
