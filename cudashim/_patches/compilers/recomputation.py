"""Compiled checkpointing replays random operators, but only on devices that torch lists."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ..._core import dispatch, private, state
from ..._core.registry import Patch, Record
from ..._core.wrappers import Args, Kwargs, wrap_unless_native


def _unlisted_index(operator: Any, args: Args, kwargs: Kwargs) -> int | None:
    """The device that a draw is on, if it is the backend's and no plugin has provided for it."""
    backend = state.backend
    tensors = (value for value in args if isinstance(value, torch.Tensor))
    device = kwargs.get("device") or next((tensor.device for tensor in tensors), None)
    if backend is None or device is None or torch.device(device).type != backend.device_type:
        return None
    key = private.parse_dispatch_key(dispatch.own_key())
    if key in operator.py_kernels or private.guards.detect_fake_mode(args):
        return None
    index = backend.index_of(torch.device(device))
    return backend.current_device() if index is None else index


def _run_and_save(wrapped: Callable[..., Any], operator: Any, args: Args, kwargs: Kwargs) -> Any:
    draw, *values = args
    index = _unlisted_index(operator, args[1:], kwargs)
    if index is None:
        return wrapped(*args, **kwargs)
    return state.bound().get_rng_state(index), draw(*values, **kwargs)


def _run_with(wrapped: Callable[..., Any], operator: Any, args: Args, kwargs: Kwargs) -> Any:
    saved, draw, *values = args
    index = _unlisted_index(operator, args[2:], kwargs)
    if index is None:
        return wrapped(*args, **kwargs)
    backend = state.bound()
    current = backend.get_rng_state(index)
    backend.set_rng_state(saved, index)
    try:
        return draw(*values, **kwargs)
    finally:
        backend.set_rng_state(current, index)


# Their classes are local to the functions that make them.
_TARGET = "torch._prims.rng_prims:{}.__class__.__call__"
PATCHES: list[Record] = [
    Patch(_TARGET.format("run_and_save_rng_state"), wrap_unless_native(_run_and_save)),
    Patch(_TARGET.format("run_with_rng_state"), wrap_unless_native(_run_with)),
]
