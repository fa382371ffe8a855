"""A transfer copies a computed tensor, where CUDA may have returned the tensor itself.

That is harmless until the program writes to one and expects to see it in the other, so from the
first such copy on, the program's in-place methods are watched.
"""

from __future__ import annotations

import sys
import weakref
from typing import Any

import torch

from ..._core import hot_paths, patcher, state, storage_notes, usage, views
from ..._core.registry import Patch, degraded
from ..._core.wrappers import (
    Wrapper,
)
from .marking import is_tracing

_ADVICE = "Use --backend sim if it was on the GPU"
_LOST_WRITE = degraded(
    "a computed tensor was copied by a move to the GPU, so a write to the copy does not reach it. "
    + _ADVICE
)
_LOST_LEAF = degraded(
    "a computed tensor that requires grad was copied by a move to the GPU, so the copy is no "
    "leaf. " + _ADVICE
)
_OPERATORS = "add sub mul truediv floordiv mod pow and or xor"
_METHODS = """add_ sub_ mul_ div_ pow_ neg_ abs_ copy_ fill_ zero_ clamp_ clamp_min_ clamp_max_
    lerp_ addcmul_ addcdiv_ masked_fill_ masked_scatter_ scatter_ scatter_add_ scatter_reduce_
    clip_ index_add_ index_copy_ index_fill_ index_put_ fill_diagonal_ nan_to_num_ __setitem__"""
_watching = False


@state.on_uninstall
def _stop() -> None:
    global _watching
    _watching = False


def watch(source: torch.Tensor, copy: torch.Tensor) -> None:
    global _watching
    theirs, ours = storage_notes.storage_of(source), storage_notes.storage_of(copy)
    # A module's parameters are made on the host, and replaced by their copies.
    if theirs is None or ours is None or isinstance(source, torch.nn.Parameter) or is_tracing():
        return
    if not views.frame_is_legacy(views.outside_caller()):
        return
    if copy.requires_grad and source.is_leaf:
        usage.note("torch.Tensor.to", _LOST_LEAF)
    storage_notes.attach(ours, "_cudashim_copied_from", weakref.ref(theirs))
    if not _watching:
        _watching = True
        names = [*_METHODS.split(), *(f"__i{name}__" for name in _OPERATORS.split())]
        patcher.apply(Patch(f"torch:Tensor.{name}", _checking, optional=True) for name in names)


def _checking(original: Any, patch: Patch) -> Wrapper:
    verdicts, getframe = views.verdicts, sys._getframe

    def write(self: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        try:
            legacy = verdicts[getframe(1).f_globals["__name__"]]
        except (KeyError, ValueError):
            legacy = views.frame_is_legacy(views.outside_caller())
        if legacy:
            source = getattr(storage_notes.storage_of(self), "_cudashim_copied_from", None)
            if source is not None and source() is not None and views.redirecting():
                usage.note(patch.name, _LOST_WRITE)
        return original(self, *args, **kwargs)

    return hot_paths.wrap(original, patch, lambda: write)
