"""A kernel that runs on the host gets one warning, a row with its calls and time, or a refusal."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch

from cudashim._core import state, usage
from cudashim._core.registry import Support, degraded, unsupported
from cudashim._ops import graph_recording

COMPILED = degraded("it is compiled for the host's CPU and runs there, far slower than on a GPU")
INTERPRETED = degraded("Triton's interpreter runs it on the host, far slower than a GPU would")
_NOT_REPLAYED = unsupported(
    "it runs on the host, so a CUDA graph would not replay it",
    "Call it outside the capture, or switch CUDA graphs off.",
)


def refuse_if_strict(what: str, support: Support) -> None:
    if state.settings.strict:
        usage.note(what, support)


def before_running(what: str, support: Support) -> None:
    refuse_if_strict(what, support)
    if graph_recording.is_capturing():
        usage.note(what, _NOT_REPLAYED)


def record(kernel: str, support: Support, calls: int, seconds: float) -> None:
    with state.lock:
        usage.note(kernel, support)
        row = usage.rows[kernel, support.reason]
        row["count"] += calls - 1
        row["seconds"] = row.get("seconds", 0.0) + seconds


def never_traced(function: Callable[..., Any]) -> Callable[..., Any]:
    """As `torch.compiler.disable`, without importing Dynamo into programs that do not use it."""
    disabled: list[Callable[..., Any]] = []

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not disabled:
            if "torch._dynamo" not in sys.modules:
                return function(*args, **kwargs)
            disabled.append(torch.compiler.disable(function))
        return disabled[0](*args, **kwargs)

    return call
