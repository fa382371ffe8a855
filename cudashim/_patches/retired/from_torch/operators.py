"""Operators' defaults and calling conventions that are gone."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from torch import Tensor

from ...._core import ledger
from ...._core.registry import Patch
from ...._core.wrappers import Args, Kwargs, Wrapper
from ..records import Call, Change, Retired
from ..serving import audience


def _hundred_steps(today: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    if len(args) > 2 or "steps" in kwargs:
        return NotImplemented
    return today(*args, steps=100, **kwargs)


def _serve_bare_operation(module: ModuleType, record: Change) -> None:
    """`_jit_get_operation` gave an operator, and now gives it with the names of its overloads.

    StyleGAN's family calls `grid_sampler_2d_backward` this way, for second derivatives.
    """

    class Operation(tuple):  # type: ignore[type-arg]
        def __call__(self, *args: Any, **kwargs: Any) -> Any:
            audience.account(record)
            if self[0].__name__.endswith("grid_sampler_2d_backward") and len(args) == 6:
                args = (*args, [True, True])  # the `output_mask` of torch 1.11
            return self[0](*args, **kwargs)

    def get(wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs) -> Any:
        found = wrapped(*args, **kwargs)
        return Operation(found) if audience.is_served(sys._getframe(1), record) else found

    name = "_jit_get_operation"
    ledger.set_attribute(module, name, Wrapper(getattr(module, name), get, Patch(record.target)))


RETIRED: list[Retired] = [
    Call("torch:linspace", "torch 1.11", "without `steps`", _hundred_steps),
    Call("torch:logspace", "torch 1.11", "without `steps`", _hundred_steps),
    Change("torch._C:_jit_get_operation", "torch 1.12", "as an operator", _serve_bare_operation),
]
