"""What a module could count on under DataParallel: parameters, and contiguous inputs.

`next(self.parameters())` is how a module finds its device. Since torch 1.5 a replica has no
parameters of its own, so that raises StopIteration. The copies that it computes with are in
`_former_parameters`: see torch.nn.parallel.replicate.
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import torch

from ...._core import ledger
from ...._core.registry import Patch
from ...._core.wrappers import Args, Kwargs, Wrapper, argument
from ...distributed import comm
from ..records import Call, Change, Retired
from ..serving import audience
from .shorthands import METHOD


class _CopiesOnRequest:
    """A loop over it finds nothing, as today. Only `next`, which would raise, gets the copies."""

    def __init__(self, today: Iterator[torch.Tensor], modules: list[torch.nn.Module]) -> None:
        self._today = today
        copies = (vars(module).get("_former_parameters", {}).values() for module in modules)
        self._copies = itertools.chain.from_iterable(copies)

    def __iter__(self) -> Iterator[torch.Tensor]:
        return self._today

    def __next__(self) -> torch.Tensor:
        found = next(self._today, None)
        if found is None:
            found = next(self._copies)
            audience.account(_NEXT)
        return found


def _parameters(
    wrapped: Callable[..., Any], module: torch.nn.Module, args: Args, kwargs: Kwargs
) -> Any:
    today = wrapped(*args, **kwargs)
    if torch.compiler.is_compiling() or "_former_parameters" not in vars(module):
        return today
    if not audience.is_served(sys._getframe(1), _NEXT):
        return today
    recurse = argument(args, kwargs, 0, "recurse") is not False
    return _CopiesOnRequest(today, list(module.modules()) if recurse else [module])


def _serve(nn: ModuleType, record: Change) -> None:
    """Wrap `parameters` only once there is a replica, so that other programs pay nothing."""
    waiting = [Wrapper(nn.Module.parameters, _parameters, Patch(record.target))]

    def replicate(
        wrapped: Callable[..., Any], module: torch.nn.Module, args: Args, kwargs: Kwargs
    ) -> Any:
        if waiting:
            ledger.set_attribute(nn.Module, "parameters", waiting.pop())
        return wrapped(*args, **kwargs)

    ledger.on_undo(waiting.clear)
    name = "_replicate_for_data_parallel"
    patch = Patch(f"torch.nn:Module.{name}")
    ledger.set_attribute(nn.Module, name, Wrapper(getattr(nn.Module, name), replicate, patch))


def _view_of_chunk(today: Callable[..., Any], chunk: torch.Tensor, *shape: Any) -> Any:
    """A batch split along another dimension than the first. Each replica got a contiguous copy."""
    if comm.strided_chunks.get(id(chunk)) is not chunk:
        return NotImplemented
    chunk.data = chunk.detach().contiguous()  # so that a write through the view reaches it
    return today(chunk, *shape)


_NEXT = Change("torch.nn:Module.parameters", "torch 1.5", "with `next`, in a replica", _serve)
RETIRED: list[Retired] = [
    _NEXT,
    Call(f"{METHOD}view", "torch 1.6", "of a replica's input", _view_of_chunk),
]
