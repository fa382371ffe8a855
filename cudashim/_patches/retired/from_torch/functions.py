"""Autograd functions of the old style, which are instances: `Scale(2.0)(x)`.

Their `forward` and `backward` are ordinary methods, and the instance is the context.
"""

from __future__ import annotations

import functools
import inspect
from typing import Any

import torch
from torch.autograd import Function
from torch.autograd.function import once_differentiable

from ..records import Call, Retired

# What an instance was asked for, and a new-style context now holds.
_CONTEXTS_OWN = """save_for_backward saved_tensors saved_variables needs_input_grad mark_dirty
    mark_non_differentiable"""


def _forwarded(name: str) -> property:
    return property(lambda twin: getattr(twin._context, name))


@functools.cache
def _twin_class(kind: type) -> Any:
    members = {name: _forwarded(name) for name in _CONTEXTS_OWN.split()}
    return type(kind)(kind.__name__, (kind,), {**members, "__slots__": ("_context",)})


def _twin(instance: Function, context: Any) -> Any:
    """An object with the instance's class and attributes, but the context's saved tensors."""
    kind = _twin_class(type(instance))
    twin = kind.__new__(kind)
    twin.__dict__, twin._context = vars(instance), context
    return twin


def _apply_instance(today: object, instance: Function, *inputs: torch.Tensor) -> Any:
    if not inspect.isfunction(inspect.getattr_static(type(instance), "forward")):
        return NotImplemented

    class OldStyle(Function):  # made for each call, so that its arguments are the inputs alone
        @staticmethod
        def forward(context: Any, *inputs: torch.Tensor) -> Any:
            return _twin(instance, context).forward(*inputs)

        @staticmethod
        @once_differentiable
        def backward(context: Any, *gradients: torch.Tensor) -> Any:
            return _twin(instance, context).backward(*gradients)

    return OldStyle.apply(*inputs)


RETIRED: list[Retired] = [
    Call("torch.autograd:Function.__call__", "torch 1.5", "of an instance", _apply_instance),
]
