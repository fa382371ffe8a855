"""A capture records GPU work only, so it must tell that from work on the host."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from ..._backends.cpu import sides
from ..._core import usage, views
from ..._core.registry import Record, degraded
from ..cuda import graph_recording
from . import variant

_EITHER_SIDE = degraded(
    "a capture wrote to a computed tensor, which is taken to be on the GPU: each replay repeats "
    "the write. Use --backend sim if it is a host tensor"
)


def _is_on_device(tensor: torch.Tensor) -> bool:
    return tensor.is_cpu and sides.of(tensor) != sides.HOST


def _after_operator(
    inputs: list[torch.Tensor], written: list[torch.Tensor], fresh: list[torch.Tensor]
) -> None:
    known = {sides.of(tensor) for tensor in inputs}
    on_gpu = {side for side in known if side is not None and side != sides.HOST}
    if written and not on_gpu and None in known and usage.is_programs_own(_caller()):
        usage.note("torch.cuda.graph", _EITHER_SIDE)
    if on_gpu or known == {sides.HOST}:
        for tensor in fresh:
            if sides.of(tensor) is None:
                sides.mark(tensor, min(on_gpu, default=sides.HOST))


def _default_rewinders() -> list[Callable[[], Any]]:
    """A draw that was given no generator uses the host's."""
    return [functools.partial(torch.set_rng_state, torch.get_rng_state())]


def _caller() -> FrameType | None:
    """Who called the operator. An optimizer's state is on its parameters' side."""
    frame = views.outside_caller()
    while frame is not None and views.within(views.module_of(frame.f_globals), _DISPATCHERS):
        frame = frame.f_back
    return frame


_DISPATCHERS = ("cudashim", "torch._compile", "torch._dynamo", "torch._tensor")
PATCHES: list[Record] = [
    variant(graph_recording.is_on_device, _is_on_device),
    variant(graph_recording.after_operator, _after_operator),
    variant(graph_recording.default_rewinders, _default_rewinders),
]
