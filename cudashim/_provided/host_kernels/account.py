"""A kernel that runs on the host gets one warning that it is slow, and a row with its time."""

from __future__ import annotations

import functools
import sys
import time
from collections.abc import Callable, Sequence
from typing import ParamSpec, TypeVar

import torch

from cudashim._core import state, usage
from cudashim._core.registry import Support, emulated, unsupported
from cudashim._ops import graph_recording

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

COMPILED = emulated("it is compiled for the host's CPU and runs there, far slower than on a GPU")
INTERPRETED = emulated("Triton's interpreter runs it on the host, far slower than a GPU would")
_NOT_REPLAYED = unsupported(
    "it runs on the host, so the device's own graph would not replay it",
    "Call it outside the capture, or switch CUDA graphs off.",
)


def launch(
    kernel: str | None,
    support: Support,
    run: Callable[..., None],
    tensors: Sequence[torch.Tensor] | None = None,
) -> None:
    """Run a kernel now, or at each replay of the graph that is being captured.

    `run` is given `tensors`, unless it holds their addresses. A copy or a fill has no name, and
    gets no row.
    """

    def run_and_record(*given: torch.Tensor) -> None:
        start = time.perf_counter()
        run(*given)
        if kernel and state.recording:
            with state.lock:
                usage.note(kernel, support)
                row = usage.rows[kernel, support.reason]
                row["seconds"] = row.get("seconds", 0.0) + time.perf_counter() - start

    if kernel:
        usage.warn_once(f"{kernel} is emulated: {support.reason}.", key=support.reason)
    if not graph_recording.is_capturing():
        run_and_record(*tensors or ())
    elif graph_recording.has_own_graphs(state.bound()):
        usage.note(kernel or "A CUDA extension's copy", _NOT_REPLAYED)
    elif not graph_recording.record_call(never_traced(run_and_record), tensors):
        run_and_record(*tensors or ())


def never_traced(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """As `torch.compiler.disable`, without importing Dynamo into programs that do not use it."""
    disabled: list[Callable[_Arguments, _Result]] = []

    @functools.wraps(function)
    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        if not disabled:
            if "torch._dynamo" not in sys.modules:
                return function(*args, **kwargs)
            disabled.append(torch.compiler.disable(function))
        return disabled[0](*args, **kwargs)

    return call
