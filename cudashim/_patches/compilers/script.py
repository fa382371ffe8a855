"""TorchScript, which bypasses Python.

Graphs keep saying `cuda`, so that saved files stay portable. A call runs a lowered copy with both
views built in.
"""

from __future__ import annotations

import io
import os
from collections.abc import Callable
from typing import Any

import torch

from ..._core import devices, private, state, usage
from ..._core.registry import Patch, Record, emulated, ignored, unsupported
from ..._core.wrappers import (
    Args,
    Kwargs,
    argument,
    is_wrapper,
    replace_for_legacy,
    with_argument,
    wrap_always,
    wrap_unless_native,
)
from . import script_archive, script_lowering


def _circumstances() -> tuple[Any, ...]:
    """What a lowered graph depends on. Its casts are those of the caller's autocast region."""
    if not torch.is_autocast_enabled("cuda"):
        return (state.backend,)
    dtypes = torch.get_autocast_dtype("cuda"), torch.get_autocast_dtype("cpu")
    return (state.backend, torch.is_autocast_enabled("cpu"), *dtypes)


def graph_of(callee: Any) -> torch.Graph | None:
    """None for a method of a class that is written in C++, which is called in the same way."""
    try:
        return callee.inlined_graph  # type: ignore[no-any-return]
    except RuntimeError:
        return None


def _lowered(callee: Any) -> Any:
    """The function to run in the callee's place, or None."""
    known = vars(callee).setdefault("_lowered_for", {})
    if (circumstances := _circumstances()) in known:
        return known[circumstances]
    graph, function = graph_of(callee), None
    if graph is not None and script_lowering.lower(graph):
        function = private.create_function_from_graph(callee.name, graph)
        vars(function)["_lowered_for"] = None
    known[_circumstances()] = function  # lowering may have bound the backend
    return function


def _call(wrapped: Callable[..., Any], callee: Any, args: Args, kwargs: Kwargs) -> Any:
    function = None if _is_lowered(callee) else _lowered(callee)
    if function is None:
        return wrapped(*args, **kwargs)
    usage.account(_SCRIPT)
    owner = [callee.owner] if isinstance(callee, private.ScriptMethod) else []
    rest, values = dict(kwargs), [*owner, *args]
    for parameter in callee.schema.arguments[len(values) :]:
        if parameter.name not in rest and not parameter.has_default_value():
            break
        values.append(rest.pop(parameter.name, parameter.default_value))
    if rest or len(values) != len(callee.schema.arguments):
        return wrapped(*args, **kwargs)  # for torch's own error
    result = function(*values)
    if trace := private.get_tracing_state():
        _record_the_original(trace.graph(), callee, result)
    return result


def _record_the_original(graph: Any, callee: Any, result: Any) -> None:
    """A trace has just recorded a call of the lowered copy, which no file may hold."""
    call = graph.findAllNodes("prim::CallFunction", False)[-1]
    lowered, *inputs = call.inputs()
    with graph.insert_point_guard(call):
        if isinstance(callee, private.ScriptMethod):
            node = graph.insertNode(graph.create("prim::CallMethod", inputs))
            output = node.s_("name", callee.name).output().setType(call.output().type())
        else:
            output = graph.insertGraph(callee.inlined_graph, inputs)[0]
    call.output().replaceAllUsesWith(output)
    if isinstance(result, torch.Tensor):
        private.set_value_trace(result, output)  # type: ignore[attr-defined]
    call.destroy()
    lowered.node().destroy()


def _is_lowered(callee: Any) -> bool:
    return vars(callee).get("_lowered_for", True) is None


def _find_builtin(wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs) -> Any:
    """TorchScript knows its builtins by identity."""
    function = args[0]
    return wrapped(function) or (wrapped(function.__wrapped__) if is_wrapper(function) else None)


def _check_trace(wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs) -> Any:
    """Traces are compared with their source lines, and a wrapper's first call takes other ones."""
    graph_class: Any = private.Graph
    printing = graph_class.global_print_source_ranges
    graph_class.set_global_print_source_ranges(False)
    try:
        return wrapped(*args, **kwargs)
    finally:
        graph_class.set_global_print_source_ranges(printing)


def _asks_about_constants(graph: torch._C.Graph) -> bool:
    """Whether it asks where a tensor is that does not come from the method's arguments."""
    varying = {value.unique() for value in list(graph.inputs())[1:]}
    for node in script_lowering.nodes_in(graph):
        if list(node.blocks()) or any(value.unique() in varying for value in node.inputs()):
            values = (*node.outputs(), *(v for block in node.blocks() for v in block.inputs()))
            varying.update(value.unique() for value in values)
        elif script_lowering.is_a_question(node) and node.kind() != "aten::get_device":
            return True
    return False


def _freeze(wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs) -> Any:
    module = argument(args, kwargs, 0, "mod")
    if isinstance(module, torch.jit.ScriptModule) and hasattr(module, "forward"):
        if not _tags_are_right() and _asks_about_constants(module.inlined_graph):
            usage.note("torch.jit.freeze", _FOLDED)
    return wrapped(*args, **kwargs)


def _keeping_the_executor(original: Any, patch: Patch) -> Any:
    """torch's old executor always runs the old fuser, which raises on any device but CUDA's.

    Programs ask for it to be spared the new one's recompiling. That comes of profiling, which has
    a switch of its own, and without it the new executor runs the graph as it is.
    """
    asked: list[bool] = []

    def set_profiling_executor(enabled: bool) -> bool:
        before = asked.pop() if asked else original(True)
        asked.append(enabled)
        return bool(before)

    return replace_for_legacy(set_profiling_executor)(original, patch)


def _to_cuda(location: str) -> str:
    return str(devices.show(torch.device(location)))


def _tags_are_right() -> bool:
    """Whether tensors report their real device, so that an archive has none to rename."""
    kind = state.backend.device_type if state.backend else "cpu"
    return devices.show_type(kind) == kind


def _save_to_buffer(
    wrapped: Callable[..., Any], owner: object, args: Args, kwargs: Kwargs
) -> bytes:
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


def _load(wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs) -> Any:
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


_FOLDED = unsupported(
    "freezing works out where a weight is from its real device, so a test for CUDA would take its "
    "other branch",
    "Test one of the inputs instead, or do not freeze the module.",
)
_SCRIPT = Patch(
    "torch.jit:script", support=emulated("runs a copy of the graph with its devices translated")
)
PATCHES: list[Record] = [
    _SCRIPT,
    Patch(
        "torch._C:_jit_set_profiling_executor",
        _keeping_the_executor,
        ignored("the old executor cannot run on this device"),
        optional=True,
    ),
    Patch("torch.jit._builtins:_find_builtin", wrap_always(_find_builtin)),
    Patch("torch.jit._trace:_check_trace", wrap_unless_native(_check_trace)),
    Patch("torch.jit._freeze:freeze", wrap_unless_native(_freeze), aliases=("torch.jit",)),
    Patch("torch.jit._serialization:load", wrap_unless_native(_load), aliases=("torch.jit",)),
    Patch("torch._C:ScriptFunction.__call__", wrap_unless_native(_call)),
    Patch("torch._C:ScriptMethod.__call__", wrap_unless_native(_call)),
]
for _class in ("ScriptFunction", "ScriptModule"):
    PATCHES += [
        Patch(f"torch._C:{_class}.save", wrap_unless_native(_save)),
        Patch(f"torch._C:{_class}.save_to_buffer", wrap_unless_native(_save_to_buffer)),
    ]
