"""Python kernels that a program registers for one of CUDA's dispatch keys."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from ..._core import dispatch, private, usage, views
from ..._core.registry import Patch, Record, emulated
from ..._core.wrappers import (
    Args,
    Kwargs,
    argument,
    with_argument,
    wrap_for_legacy,
    wrap_unless_native,
)

# Each operator and key for which we registered a kernel in a program's library. Those last as long
# as it does, uninstalled or not, and so this is never reset.
_borrowed: set[tuple[str, str]] = set()
_REGISTRARS = ("torch.library", "torch._library", "torch._custom_op", "torch._custom_ops")


def without_autocast(rule: Callable[..., Any], key: str) -> Callable[..., Any]:
    """An autocast rule calls its operator again, having switched off only CUDA's key."""
    keys = dispatch.key_set(key)

    def run(*args: Any, **kwargs: Any) -> Any:
        with private.ExcludeDispatchKeyGuard(keys):
            return rule(*args, **kwargs)

    return run


def _registrant() -> FrameType | None:
    frame = views.outside_caller()
    while frame is not None and views.within(views.module_of(frame.f_globals), _REGISTRARS):
        frame = frame.f_back
    return frame


def _impl(wrapped: Callable[..., Any], library: Any, args: Args, kwargs: Kwargs) -> Any:
    key = argument(args, kwargs, 2, "dispatch_key") or library.dispatch_key
    if not (_borrowed or key.endswith("CUDA")):
        return wrapped(*args, **kwargs)
    op = argument(args, kwargs, 0, "op_name")
    name = f"{library.ns}::{(op if isinstance(op, str) else op.name()).rpartition('::')[2]}"
    if (name, key) in _borrowed:  # a kernel written for the backend replaces the borrowed one
        _borrowed.discard((name, key))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # torch warns of that
            return wrapped(*args, **kwargs)
    result = wrapped(*args, **kwargs)
    if key.endswith("CUDA") and views.frame_is_legacy(_registrant()):
        kernel = argument(args, kwargs, 1, "fn")
        _borrow(library, name, key, kernel, kwargs.get("with_keyset", False))
    return result


def _borrow(library: Any, name: str, cuda_key: str, kernel: Any, with_keyset: bool) -> None:
    key = dispatch.counterpart(cuda_key)
    if key is None:
        return
    if library.ns != "aten" and dispatch.has_kernel(name, key) and (name, key) not in _borrowed:
        return
    usage.account(_KERNEL)
    if key.startswith("Autocast") and kernel is not torch.library.fallthrough_kernel:
        kernel = without_autocast(kernel, key)
    dispatch.set_kernel(library, name, key, kernel, with_keyset)
    _borrowed.add((name, key))


def _get_kernel(wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs) -> Any:
    """An override falls back on the kernel that it has replaced."""
    key = argument(args, kwargs, 1, "dispatch_key")
    name = getattr(key, "name", key)
    if name.endswith("CUDA"):
        own = dispatch.counterpart(name) or key
        args, kwargs = with_argument(args, kwargs, 1, "dispatch_key", own)
    return wrapped(*args, **kwargs)


_KERNEL = Patch(
    "torch.library:Library.impl",
    wrap_unless_native(_impl),
    emulated("a kernel for CUDA is also registered for the backend"),
)
PATCHES: list[Record] = [
    _KERNEL,
    Patch("torch.library:get_kernel", wrap_for_legacy(_get_kernel), since="2.9"),
]
