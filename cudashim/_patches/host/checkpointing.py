"""Activation checkpointing sees host tensors, so it would replay only the host's random numbers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._core.registry import Patch, Record
from ..._core.wrappers import (
    Args,
    Kwargs,
    wrap_unless_native,
)
from ..cuda import randomness
from . import on_host


def _replaying(function: Callable[..., Any]) -> Callable[..., Any]:
    states = randomness.get_rng_state_all()

    def replay(*args: Any, **kwargs: Any) -> Any:
        with randomness.forked(range(len(states)), states):
            return function(*args, **kwargs)

    return replay


def _checkpoint_frame(wrapped: Any, frame: Any, args: Args, kwargs: Kwargs) -> None:
    """Every non-reentrant entry point makes one of these just before its forward pass."""
    wrapped(*args, **kwargs)
    frame.recompute_fn = _replaying(frame.recompute_fn)


def _checkpoint_forward(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
    context, function, preserve = args[:3]
    replay = _replaying(function) if preserve else function
    outputs = wrapped(*args, **kwargs)
    context.run_function = replay
    return outputs


_MODULE = "torch.utils.checkpoint"
PATCHES: list[Record] = [
    Patch(
        f"{_MODULE}:_CheckpointFrame.__init__",
        wrap_unless_native(_checkpoint_frame),
        only_if=on_host,
    ),
    Patch(
        f"{_MODULE}:CheckpointFunction.forward",
        wrap_unless_native(_checkpoint_forward),
        only_if=on_host,
    ),
]
