"""Which compiler gets the graph that torch.compile has captured."""

from __future__ import annotations

import functools
import sys
from typing import TYPE_CHECKING, Any

import torch

from ..._backends import installed
from ..._core import state, usage
from ..._core.registry import DIRECT, Patch, Record, Support, emulated, ignored
from ..._core.wrappers import Args, Kwargs, wrap_unless_native

if TYPE_CHECKING:
    from ..._backends.base import Backend

_NO_TRITON = "the vendor's build of Triton is not installed, so the captured graph runs unfused"


def _lacks_triton(backend: Backend) -> bool:
    return backend.loaded and backend.inductor_needs_triton and not installed.has_vendors_triton()


@functools.cache
def _say_once(message: str) -> None:
    if not state.settings.quiet:
        print(f"cudashim: {message}", file=sys.stderr)


def _compiler_for(backend: Backend) -> str | None:
    """The compile backend to use in place of Inductor, if the device needs one."""
    if backend.compile_backend or backend.uses_host_memory or not backend.loaded:
        return backend.compile_backend
    if _lacks_triton(backend):
        return "aot_eager"
    from torch._inductor.codegen import common

    common.init_backend_registration()
    if backend.plugin_extends_inductor or common.get_scheduling_for_device(backend.device_type):
        return None
    return "aot_eager"


def _support(backend: Backend) -> Support:
    if _lacks_triton(backend):
        return emulated(_NO_TRITON)
    if _compiler_for(backend) == "aot_eager":
        return emulated(
            "Inductor has no code generator for the device, so the captured graph runs unfused"
        )
    return DIRECT


def _inductor_call(wrapped: Any, compiler: Any, args: Args, kwargs: Kwargs) -> Any:
    graph, inputs = args[:2]
    backend = state.backend
    if backend is None:
        return wrapped(*args, **kwargs)
    usage.account(_COMPILE)
    if compiler.config.get("triton.cudagraphs") or compiler.config.get("max_autotune"):
        usage.note(
            "torch.compile(mode=...)", ignored("CUDA graphs and Triton autotuning need CUDA")
        )
        compiler = _without_cuda_options(compiler)
    values = [*inputs, *(node.meta.get("example_value") for node in graph.graph.nodes)]
    on_device = any(
        isinstance(v, torch.Tensor) and v.device.type == backend.device_type for v in values
    )
    if on_device and backend.uses_host_memory:
        from . import host_inductor

        def explain(cause: str) -> None:
            _say_once(f"torch.compile on {backend.name}: {cause}, so the graph runs unfused")

        return host_inductor.compile_graph(graph, inputs, compiler.config, explain)
    if on_device and (other := _compiler_for(backend)):
        if _lacks_triton(backend):
            _say_once(f"torch.compile on {backend.name}: {_NO_TRITON}")
        return torch._dynamo.lookup_backend(other)(graph, inputs)
    return wrapped.__func__(compiler, *args, **kwargs)


def _without_cuda_options(compiler: Any) -> Any:
    import copy

    cuda_only = ("triton.cudagraphs", "max_autotune", "coordinate_descent_tuning")
    compiler = copy.copy(compiler)
    compiler.config = {key: value for key, value in compiler.config.items() if key not in cuda_only}
    return compiler


_COMPILE = Patch("torch:compile", support=_support)
PATCHES: list[Record] = [
    _COMPILE,
    Patch("torch:_TorchCompileInductorWrapper.__call__", wrap_unless_native(_inductor_call)),
]
