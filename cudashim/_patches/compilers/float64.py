"""Exact float64 in TorchScript and under torch.compile, whose code runs past our patches."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import torch

from ..._core import private, usage
from ..._core.registry import Record, emulated
from ..._core.wrappers import Args, Kwargs, wrap_unless_native
from ..._ops.float64 import held, operators
from ..._ops.host_route import tensors_in
from ..tensors import placement
from ..tensors.float64 import if_lacking
from . import script

_UNFUSED = emulated("a graph with float64 in it runs as eager code, since the device has none")
_WIDE_IN_SCRIPTS = (7, 10)  # float64 and complex128, as c10::ScalarType numbers them


def _names_float64(block: Any) -> bool:
    """Whether a TorchScript graph passes float64 to some operator as its dtype."""
    for node in block.nodes():
        if any(map(_names_float64, node.blocks())):
            return True
        if node.kind().startswith("aten::") and "dtype" in node.schema():
            names = [argument.name for argument in private.parse_schema(node.schema()).arguments]
            if "dtype" in names and node.namedInput("dtype").toIValue() in _WIDE_IN_SCRIPTS:
                return True
    return False


def _script_call(wrapped: Callable[..., Any], callee: Any, args: Args, kwargs: Kwargs) -> Any:
    if "_names_float64" not in vars(callee):
        graph = script.graph_of(callee)
        vars(callee)["_names_float64"] = graph is not None and _names_float64(graph)
    involved = callee._names_float64 or any(map(held.is_held, args))
    exact = involved and placement.holds_float64()
    with operators.exactly() if exact else contextlib.nullcontext():
        return wrapped(*args, **kwargs)


def _compile_graph(wrapped: Callable[..., Any], output: Any, args: Args, kwargs: Kwargs) -> Any:
    """A compiler would hand float64 to the device. The captured graph still calls our patches."""
    module = args[0]
    graphs = (part.graph for part in module.modules() if isinstance(part, torch.fx.GraphModule))
    examples = [node.meta.get("example_value") for graph in graphs for node in graph.nodes]
    if not any(placement.lacks(t.device, t.dtype) for t in tensors_in(*examples)):
        return wrapped(*args, **kwargs)
    usage.note("torch.compile", _UNFUSED)
    compiler, output.compiler_fn = output.compiler_fn, lambda module, inputs: module.forward
    try:
        return wrapped(*args, **kwargs)
    finally:
        output.compiler_fn = compiler


PATCHES: list[Record] = [
    if_lacking("torch._C:ScriptFunction.__call__", wrap_unless_native(_script_call)),
    if_lacking("torch._C:ScriptMethod.__call__", wrap_unless_native(_script_call)),
    if_lacking(
        "torch._dynamo.output_graph:OutputGraph.call_user_compiler",
        wrap_unless_native(_compile_graph),
    ),
]
