"""TorchScript, which bypasses Python.

Graphs keep saying `cuda`, so that saved files stay portable. A call runs a lowered copy with both views built in.
"""

from __future__ import annotations

import functools
import io
import os
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ..._core import devices, state, usage
from ..._core.registry import Patch, Record, Replaceable, emulated
from ..._core.wrappers import (
    Args,
    Kwargs,
    argument,
    is_wrapper,
    with_argument,
    wrap_always,
    wrap_unless_native,
)
from . import script_archive

_HELPERS = """
def to_real(device: Device) -> Device:
    if device.type != "cuda":
        return device
    index = device.index
    if index is None:
        return torch.device("{kind}")
    return torch.device("{kind}:" + str(index))

def device(x: Tensor) -> Device:
    real = x.device
    if real.type != "{kind}":
        return real
    return torch.device("cuda:" + str(x.get_device()))

def is_cuda(x: Tensor) -> bool:
    return x.device.type == "{kind}"

def cuda(x: Tensor) -> Tensor:
    return x.to(torch.device("{kind}"))

def cpu(x: Tensor) -> Tensor:
    return x.to(torch.device("cpu"))
"""
_SHARED_HELPERS = """
def optional_to_real(device: Optional[Device]) -> Optional[Device]:
    if device is None:
        return None
    return to_real(device)
"""
_REPLACED = {
    "prim::device": "device",
    "prim::is_cuda": "is_cuda",
    "aten::cuda": "cuda",
    "aten::cpu": "cpu",
}
_ABOUT_DEVICES = (
    "aten::eq",
    "aten::ne",
    "aten::str",
    "aten::format",
    "aten::append",
    "aten::__is__",
    "aten::__isnot__",
)


@Replaceable
def helper_source() -> str:
    """TorchScript functions that take the place of the nodes which ask or name a device."""
    return _HELPERS.format(kind=state.bound().device_type)


@Replaceable
def lower_transfer(node: Any, device: Any, insert: Callable[..., Any]) -> None:
    """Whatever an `aten::to` node needs besides its device translated."""


@functools.cache
def _helpers(source: str) -> Any:
    return torch.jit.CompilationUnit(source + _SHARED_HELPERS)


def _nodes(block: Any) -> Iterator[Any]:
    for node in list(block.nodes()):
        yield node
        for inner in node.blocks():
            yield from _nodes(inner)


def _device_inputs(node: Any) -> list[int]:
    if node.kind().startswith("prim::") or node.kind() in _ABOUT_DEVICES:
        return []
    return [
        n
        for n, value in enumerate(node.inputs())
        if str(value.type()) in ("Device", "Optional[Device]")
    ]


def _lower_graph(graph: Any) -> bool:
    """Rewrite a graph in place. False if it has nothing to do with devices."""
    changed = False

    def insert(before: Any, helper: str, *inputs: Any) -> Any:
        graph.setInsertPoint(before)
        return graph.insertGraph(
            getattr(_helpers(helper_source()), helper).inlined_graph, list(inputs)
        )[0]

    for node in list(_nodes(graph)):
        if node.hasAttribute("Subgraph"):
            changed |= _lower_graph(node.g("Subgraph"))
        if node.kind() in _REPLACED:
            node.output().replaceAllUsesWith(insert(node, _REPLACED[node.kind()], node.input()))
            node.destroy()
            changed = True
            continue
        for position in _device_inputs(node):
            device = node.inputsAt(position)
            if node.kind() == "aten::to":
                lower_transfer(node, device, insert)
            node.replaceInput(
                position,
                insert(
                    node,
                    "to_real" if str(device.type()) == "Device" else "optional_to_real",
                    device,
                ),
            )
            changed = True
    return changed


def _lowered(callee: Any) -> Any:
    """The function to run in the callee's place, or None."""
    known = vars(callee).get("_lowered_for")
    if known is None or known[0] is not state.backend:
        graph = callee.inlined_graph
        function = (
            torch._C._create_function_from_graph(callee.name, graph)
            if _lower_graph(graph)
            else None
        )
        known = callee._lowered_for = (state.backend, function)
    return known[1]


def _call(wrapped: Any, callee: Any, args: Args, kwargs: Kwargs) -> Any:
    function = None if _is_lowered(callee) else _lowered(callee)
    if function is None:
        return wrapped(*args, **kwargs)
    usage.account(_SCRIPT)
    if isinstance(callee, torch._C.ScriptMethod):
        args = (callee.owner, *args)
    rest, values = dict(kwargs), list(args)
    for parameter in callee.schema.arguments[len(args) :]:
        if parameter.name not in rest and not parameter.has_default_value():
            break
        values.append(rest.pop(parameter.name, parameter.default_value))
    if rest or len(values) != len(callee.schema.arguments):
        return wrapped(
            *args[isinstance(callee, torch._C.ScriptMethod) :], **kwargs
        )  # for torch's own error
    function._lowered_for = None
    return function(*values)


def _is_lowered(callee: Any) -> bool:
    return vars(callee).get("_lowered_for", True) is None


def _find_builtin(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
    """TorchScript knows its builtins by identity."""
    function = args[0]
    return wrapped(function) or (wrapped(function.__wrapped__) if is_wrapper(function) else None)


def _check_trace(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
    """Two traces are compared as text, source lines included, and a wrapper's first call takes another line."""
    graph_class: Any = torch._C.Graph
    printing = graph_class.global_print_source_ranges
    graph_class.set_global_print_source_ranges(False)
    try:
        return wrapped(*args, **kwargs)
    finally:
        graph_class.set_global_print_source_ranges(printing)


def _to_cuda(location: str) -> str:
    return str(devices.show(torch.device(location)))


def _tags_are_right() -> bool:
    """Whether tensors report their real device, so that an archive has none to rename."""
    kind = state.backend.device_type if state.backend else "cpu"
    return devices.show_type(kind) == kind


def _save_to_buffer(wrapped: Any, owner: Any, args: Args, kwargs: Kwargs) -> bytes:
    archive: bytes = wrapped(*args, **kwargs)
    if _tags_are_right():
        return archive
    return script_archive.retag(
        io.BytesIO(archive), _to_cuda, code_device=state.bound().device_type
    ).getvalue()


def _save(wrapped: Any, owner: Any, args: Args, kwargs: Kwargs) -> None:
    if _tags_are_right():
        return wrapped(*args, **kwargs)  # type: ignore[no-any-return]
    archive = owner.save_to_buffer(
        *args[1:], **{key: value for key, value in kwargs.items() if key != "filename"}
    )
    with open(argument(args, kwargs, 0, "filename"), "wb") as file:
        file.write(archive)


def _load(wrapped: Any, instance: Any, args: Args, kwargs: Kwargs) -> Any:
    source, map_location = argument(args, kwargs, 0, "f"), argument(args, kwargs, 1, "map_location")
    if map_location is not None:
        target = devices.translate(map_location)
        if isinstance(target, torch.device) and target.type != "cpu" and target.index is None:
            target = state.bound().device(state.bound().current_device())
        args, kwargs = with_argument(args, kwargs, 1, "map_location", target)
    elif hasattr(source, "read") or os.path.isfile(source):
        source = io.BytesIO(source.read()) if hasattr(source, "read") else source
        archive = script_archive.retag(source, lambda location: str(devices.translate(location)))
        args, kwargs = with_argument(args, kwargs, 0, "f", archive)
    return wrapped(*args, **kwargs)


_SCRIPT = Patch(
    "torch.jit:script", support=emulated("runs a copy of the graph with its devices translated")
)
PATCHES: list[Record] = [
    _SCRIPT,
    Patch("torch.jit._builtins:_find_builtin", wrap_always(_find_builtin)),
    Patch("torch.jit._trace:_check_trace", wrap_unless_native(_check_trace)),
    Patch("torch.jit._serialization:load", wrap_unless_native(_load), aliases=("torch.jit",)),
    Patch("torch._C:ScriptFunction.__call__", wrap_unless_native(_call)),
    Patch("torch._C:ScriptMethod.__call__", wrap_unless_native(_call)),
]
for _class in ("ScriptFunction", "ScriptModule"):
    PATCHES += [
        Patch(f"torch._C:{_class}.save", wrap_unless_native(_save)),
        Patch(f"torch._C:{_class}.save_to_buffer", wrap_unless_native(_save_to_buffer)),
    ]
