"""Backward through float64. torch's formulas cast, and make zeros, in C++, past every patch."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from torch import Tensor
from torch.autograd.graph import Node

from ..._core import private
from . import operators
from .held import WIDE, is_held


def _takes_float64(node: Node) -> bool:
    return any(gradient.dtype in WIDE for gradient in node._input_metadata)


def _nodes_near_float64(roots: Iterable[Node]) -> set[Node]:
    """Those that are given a float64 gradient, or that hand one on."""
    is_wide = {node: _takes_float64(node) for node in roots}
    waiting, found = list(is_wide), set()
    while waiting:
        node = waiting.pop()
        for following, _ in node.next_functions:
            if following is not None and following not in is_wide:
                is_wide[following] = _takes_float64(following)
                waiting.append(following)
            if following is not None and is_wide[following]:
                found.add(node)
    return found.union(node for node, wide in is_wide.items() if wide)


def _switch_on(*gradients: Any) -> None:
    private.push_on_torch_dispatch_stack(operators.MODE)


def _switch_off(*gradients: Any) -> None:
    private.pop_torch_dispatch_stack(None)


@contextlib.contextmanager
def exact_backward(outputs: Iterable[Any]) -> Iterator[None]:
    """Switch the float64 mode on around the nodes that need it, so that the rest pay nothing.

    If a node fails, the engine itself restores the thread's modes.
    """
    outputs = list(outputs)
    if not (operators.has_gradients or any(map(is_held, outputs))):
        yield
        return
    roots = (output.grad_fn if isinstance(output, Tensor) else output.node for output in outputs)
    handles = []
    if operators.MODE not in operators.active_modes():
        for node in _nodes_near_float64(filter(None, roots)):
            handles += [node.register_prehook(_switch_on), node.register_hook(_switch_off)]
    try:
        with private.EnableTorchFunction():  # `held.backward()` has come here with it off
            yield
    finally:
        for handle in handles:
            handle.remove()
