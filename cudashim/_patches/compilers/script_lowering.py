"""Rewrite a TorchScript graph that was written for CUDA, so that it runs on the backend."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import torch

from ..._core import private, state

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

def to_reduced(x: Tensor, gpu: bool, host: bool, gpu_dtype: int, host_dtype: int) -> Tensor:
    if gpu and x.dtype == torch.float32 and x.device.type == "{kind}":
        return x.to(gpu_dtype)
    return x._autocast_to_reduced_precision(False, host, gpu_dtype, host_dtype)

def to_full(x: Tensor, gpu: bool, host: bool) -> Tensor:
    if gpu and x.dtype in (torch.float16, torch.bfloat16) and x.device.type == "{kind}":
        return x.float()
    return x._autocast_to_full_precision(False, host)
"""
_REPLACED = {
    "prim::device": "device",
    "prim::is_cuda": "is_cuda",
    "aten::cuda": "cuda",
    "aten::cpu": "cpu",
    "aten::_autocast_to_reduced_precision": "to_reduced",
    "aten::_autocast_to_full_precision": "to_full",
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


@functools.cache
def _helpers(kind: str) -> Any:
    """TorchScript functions that take the place of the nodes which ask or name a device."""
    return torch.jit.CompilationUnit((_HELPERS + _SHARED_HELPERS).format(kind=kind))


def nodes_in(block: Any) -> Iterator[Any]:
    for node in list(block.nodes()):
        yield node
        for inner in node.blocks():
            yield from nodes_in(inner)


def is_a_question(node: Any) -> bool:
    """Whether a node reads where a tensor is, other than to hand the device on."""
    if node.kind() == "prim::device":
        uses = {use.user.kind() for use in node.output().uses()}
        return bool(uses.intersection(("prim::type", "aten::eq", "aten::ne", "aten::str")))
    return node.kind() in ("prim::is_cuda", "aten::get_device")


def _device_inputs(node: Any) -> list[int]:
    if node.kind().startswith("prim::") or node.kind() in _ABOUT_DEVICES:
        return []
    return [
        n
        for n, value in enumerate(node.inputs())
        if str(value.type()) in ("Device", "Optional[Device]")
    ]


def _settings_of(region: Any) -> dict[str, Any]:
    setters = (use.user for use in region.uses() if use.user.kind() == "prim::SetAttr")
    return {node.s("name"): node.inputsAt(1).toIValue() for node in setters}


def _answer_autocast_questions(graph: Any) -> bool:
    """torch's pass does this too, but goes on to use the node that it has freed, and may crash."""
    callers = torch.is_autocast_enabled("cuda")
    enabled, changed = [callers], False
    for node in list(nodes_in(graph)):
        if node.kind() == "prim::Enter":
            region = _settings_of(node.input())
            enabled.append(region["_enabled"] if region.get("device") == "cuda" else enabled[-1])
        elif node.kind() == "prim::Exit":
            enabled.pop()
        elif node.kind() == "aten::is_autocast_enabled":
            with graph.insert_point_guard(node):
                answer = graph.insertConstant(bool(callers or enabled[-1]))
            node.output().replaceAllUsesWith(answer)
            node.destroy()
            changed = True
    return changed


def _insert_casts(graph: Any) -> bool:
    """torch's own pass, after those that it needs. Its casts apply to CUDA's tensors only."""
    if not torch.is_autocast_enabled("cuda") and not graph.findNode("prim::Enter"):
        return False
    passes: Any = private.C
    passes._jit_pass_peephole(graph, True)
    passes._jit_pass_constant_propagation_immutable_types(graph)
    changed = _answer_autocast_questions(graph)
    passes._jit_pass_autocast(graph)
    return changed


def lower(graph: Any) -> bool:
    """Rewrite a graph in place. False if it has nothing to do with devices."""
    return _insert_casts(graph) | _replace_nodes(graph)


def _replace_nodes(graph: Any) -> bool:
    changed = False

    def insert(before: Any, helper: str, *inputs: Any) -> Any:
        helpers = _helpers(state.bound().device_type)
        graph.setInsertPoint(before)
        return graph.insertGraph(getattr(helpers, helper).inlined_graph, list(inputs))[0]

    for node in list(nodes_in(graph)):
        if node.hasAttribute("Subgraph"):
            private.jit_pass_inline(node.g("Subgraph"))
            changed |= _replace_nodes(node.g("Subgraph"))
        if node.kind() in _REPLACED:
            node.output().replaceAllUsesWith(insert(node, _REPLACED[node.kind()], *node.inputs()))
            node.destroy()
            changed = True
            continue
        for position in _device_inputs(node):
            device = node.inputsAt(position)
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
