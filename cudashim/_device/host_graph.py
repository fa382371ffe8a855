"""Turn a graph of operators on the device into one over host aliases, which Inductor can compile.

Operators that only the device gets right stay there, inside one opaque operator: those that draw
from its generator, that it widens to float32, or that have no kernel for the CPU.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, fx
from torch._ops import OpOverload
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves

from . import runtime

_HOST = torch.device("cpu")
_runtime = torch.ops.sim_runtime


class _Slot(NamedTuple):
    """Where an operator's argument comes from: the tensors of a call, or its sizes."""

    position: int
    device: torch.device | None  # None for a size


class _Call(NamedTuple):
    """An operator that stays on the device, with slots in place of what varies."""

    target: OpOverload
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    layouts: list[list[int]]  # each result's dimensions, from the widest stride to the narrowest

    def run(
        self, tensors: list[Tensor], sizes: Sequence[int], move: Callable[..., Tensor]
    ) -> list[Tensor]:
        def fill(value: object) -> Any:
            if isinstance(value, _Slot):
                where, at = value.device, value.position
                return sizes[at] if where is None else move(tensors[at], where)
            return [fill(item) for item in value] if isinstance(value, (list, tuple)) else value

        keywords = {name: fill(value) for name, value in self.keywords.items()}
        results = tree_leaves(self.target(*fill(self.arguments), **keywords))
        return [result for result in results if result is not None]


_calls: dict[str, _Call] = {}  # by their text, so that Inductor's cache tells them apart


def _to_host(tensor: Tensor) -> Tensor:
    return tensor if tensor.is_cpu else _runtime.as_host.default(tensor)


def _to_device(tensor: Tensor, device: torch.device) -> Tensor:
    return tensor if device == _HOST else _runtime.as_device.default(tensor, device.index)


def _on_device(call: str, tensors: list[Tensor], sizes: list[int], after: Tensor | None) -> Any:
    """Run a call. Its last result is a token: taking one as `after` keeps draws in their order."""
    results = map(_to_host, _calls[call].run(tensors, sizes, _to_device))
    laid_out = (
        result.permute(layout).contiguous().movedim(list(range(len(layout))), layout)
        for result, layout in zip(results, _calls[call].layouts, strict=True)
    )
    return [*laid_out, torch.empty(1, device=_HOST)]


def _shapes(call: str, tensors: list[Tensor], sizes: list[int], after: Tensor | None) -> Any:
    results = _calls[call].run(tensors, sizes, lambda tensor, where: tensor.to(where))
    empty = (
        torch.empty_permuted(result.shape, layout, dtype=result.dtype, device=_HOST)
        for result, layout in zip(results, _calls[call].layouts, strict=True)
    )
    return [*empty, torch.empty(1, device=_HOST)]


_library = torch.library.Library("sim_runtime", "FRAGMENT")
_library.define(
    "on_device(str call, Tensor[] tensors, SymInt[] sizes, Tensor? after) -> Tensor[]",
    tags=(torch.Tag.nondeterministic_seeded, torch.Tag.needs_fixed_stride_order),
)
_library.impl("on_device", _on_device, "CompositeExplicitAutograd")
torch.library.register_fake("sim_runtime::on_device", _shapes, lib=_library)


def _values(*nodes: fx.Node) -> list[Any]:
    return [leaf for node in nodes for leaf in tree_leaves(node.meta.get("val"))]


def _storages(*nodes: fx.Node) -> list[StorageWeakRef]:
    return [StorageWeakRef(v.untyped_storage()) for v in _values(*nodes) if isinstance(v, Tensor)]


def _layout(tensor: Tensor) -> list[int]:
    # A symbolic stride is compared by its example, which adds no guard.
    strides = [s if isinstance(s, int) else s.node.hint or 0 for s in tensor.stride()]
    return sorted(range(tensor.dim()), key=lambda dim: -strides[dim])


def _is_random(target: OpOverload) -> bool:
    return torch.Tag.nondeterministic_seeded in target.tags and "_for_cpu" not in target.name()


def _stays_on_device(node: fx.Node) -> bool:
    target = node.target
    if not isinstance(target, OpOverload) or target.namespace == "prims":
        return False
    tensors = [value for value in _values(*node.all_input_nodes, node) if isinstance(value, Tensor)]
    if all(tensor.is_cpu for tensor in tensors):
        return False
    return (
        target.namespace != "aten"
        or _is_random(target)
        or runtime.is_widened(target.name(), tensors[0].dtype)
        or not torch._C._dispatch_has_computed_kernel_for_dispatch_key(target.name(), "CPU")
    )


def _can_convert(node: fx.Node) -> bool:
    """False for collectives, control flow, resizing, data-dependent sizes and sparse tensors."""
    values, target = _values(node), node.target
    if node.meta.get("unbacked_bindings") or any(
        value.layout != torch.strided or value.device.type not in ("cpu", runtime.name)
        for value in values
        if isinstance(value, Tensor)
    ):
        return False
    if node.op in ("placeholder", "get_attr"):
        return bool(values) and all(isinstance(value, (Tensor, torch.SymInt)) for value in values)
    if not isinstance(target, OpOverload):
        return not isinstance(target, torch._ops.HigherOrderOperator)
    if "c10d" in target.namespace:
        return False
    if target._schema.is_mutable:
        return target is torch.ops.aten.copy_.default
    if not _stays_on_device(node):
        return True
    arguments = _values(*node.all_input_nodes)
    return (
        all(isinstance(value, (Tensor, torch.SymInt, int)) for value in arguments)
        and all(value is None or isinstance(value, Tensor) for value in values)
        and any(value is not None for value in values)
    )


class _Converter:
    """Copies a graph node by node."""

    def __init__(self) -> None:
        self.graph = fx.Graph()
        self.copies: dict[fx.Node, Any] = {}  # a list, for several results from the device
        self.token: fx.Node | None = None

    def add(self, node: fx.Node) -> None:
        whole = self.copies[node.all_input_nodes[0]] if node.target is operator.getitem else None
        if isinstance(whole, list):
            self.copies[node] = operator.getitem(whole, cast(int, node.args[1]))
        elif _stays_on_device(node):
            self.copies[node] = self._call_device(node)
        else:
            arguments, keywords = fx.node.map_aggregate((node.args, node.kwargs), self._on_host)
            self.copies[node] = self.graph.create_node(node.op, node.target, arguments, keywords)

    def _on_host(self, value: object) -> Any:
        if isinstance(value, fx.Node):
            return self.copies[value]
        return _HOST if isinstance(value, torch.device) else value

    def _call_device(self, node: fx.Node) -> fx.Node | list[fx.Node | None]:
        tensors: list[fx.Node] = []
        sizes: list[fx.Node] = []

        def slot(source: fx.Node) -> _Slot:
            value = source.meta["val"]
            kind = tensors if isinstance(value, Tensor) else sizes
            kind.append(self.copies[source])
            return _Slot(len(kind) - 1, getattr(value, "device", None))

        layouts = [_layout(value) for value in _values(node) if value is not None]
        arguments, keywords = fx.node.map_arg((node.args, node.kwargs), slot)
        call = _Call(cast(OpOverload, node.target), arguments, keywords, layouts)
        _calls[repr(call)] = call
        after = self.token if _is_random(call.target) else None
        results = self.graph.call_function(
            _runtime.on_device.default, (repr(call), tensors, sizes, after)
        )
        parts = [
            self.graph.call_function(operator.getitem, (results, i))
            for i in range(len(layouts) + 1)
        ]
        if _is_random(call.target):
            self.token = parts[-1]
        if isinstance(node.meta["val"], Tensor):
            return parts[0]
        return [None if value is None else parts.pop(0) for value in _values(node)]


class HostGraph(NamedTuple):
    """A graph over host tensors, and how to call it with the device's."""

    module: fx.GraphModule
    indices: dict[int, int]  # by a result's position, the device that it belongs on
    passed_through: dict[int, int]  # the results that are arguments, with their positions
    sources: list[int]  # the arguments that results are, or are views of
    device_index: int

    def run(self, compiled: Callable[[list[Any]], Any], arguments: list[Any]) -> list[Any]:
        """Call the compiled `module`, which counts as one kernel.

        `arguments` is emptied, so that the compiled code can free each one after its last use.
        """
        kept = {position: arguments[position] for position in self.sources}
        aliases = [_to_host(value) if isinstance(value, Tensor) else value for value in arguments]
        arguments.clear()
        results = list(compiled(aliases))
        hosts = [results[position] for position in self.indices]
        on_device = [v for v in kept.values() if isinstance(v, Tensor) and not v.is_cpu]
        moved = _runtime.as_device_beside.default(hosts, [*self.indices.values()], on_device)
        for position, tensor in zip(self.indices, moved, strict=True):
            results[position] = tensor
        for position, source in self.passed_through.items():
            results[position] = kept[source]
        runtime.library.sim_count_kernel(self.device_index)
        return results


def convert(module: fx.GraphModule) -> HostGraph | None:
    """The host's version of one of AOTAutograd's graphs, or None if it has to run as it is."""
    *body, output = module.graph.nodes
    used = {v.device for v in _values(*body) if isinstance(v, Tensor) and not v.is_cpu}
    if not used or not all(map(_can_convert, body)):
        return None
    converter = _Converter()
    for node in body:
        converter.add(node)
    arguments = [node for node in body if node.op == "placeholder"]
    indices, passed_through = {}, {}
    for position, result in enumerate(output.args[0]):
        if result in arguments:
            passed_through[position] = arguments.index(result)
        elif isinstance(result, fx.Node):
            if isinstance(value := result.meta.get("val"), Tensor) and not value.is_cpu:
                indices[position] = value.device.index
    converter.graph.output(fx.node.map_arg(tuple(output.args[0]), converter.copies.__getitem__))
    returned = set(_storages(*output.all_input_nodes))
    sources = [
        position
        for position, argument in enumerate(arguments)
        if position in passed_through.values() or returned.intersection(_storages(argument))
    ]
    with torch.utils._python_dispatch._disable_current_modes():
        constants = {
            node.target: _to_host(getattr(module, node.target))
            for node in body
            if node.op == "get_attr"
        }
    on_host = fx.GraphModule(constants, converter.graph)
    return HostGraph(
        on_host, indices, passed_through, sources, min(device.index for device in used)
    )
