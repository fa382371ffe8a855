"""Shorthands for writing torch's records."""

from __future__ import annotations

import inspect
from collections import namedtuple
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..records import Call, Retired, given

METHOD = "torch._C:TensorBase."  # a built-in method of tensors


def restored(name: str, removed: str, function: Callable[..., Any]) -> list[Retired]:
    """A function and the tensors' method of the same name, both of which are gone."""
    return [given(f"torch:{prefix}{name}", removed, function) for prefix in ("", "Tensor.")]


def in_place_of_stubs(name: str, removed: str, function: Callable[..., Any]) -> list[Retired]:
    """The same, where torch has left stubs that only raise. A later torch may drop those."""

    def old(today: object, *args: Any, **kwargs: Any) -> Any:
        is_stub = inspect.isfunction(today)  # else this torch still has the real one
        return function(*args, **kwargs) if is_stub else NotImplemented

    owners = {"torch:": torch, "torch:Tensor.": torch.Tensor}
    return [
        Call(prefix + name, removed, "", old)
        if hasattr(owner, name)
        else given(prefix + name, removed, function)
        for prefix, owner in owners.items()
    ]


def return_type(name: str, fields: str) -> Any:
    """What a function with several results returned: a named tuple of `torch.return_types`."""
    return namedtuple(name, fields, module="torch.return_types")


def into(out: Any, results: Any) -> Any:
    """The results, written to the tensors of an `out=` argument if one was given."""
    if out is None:
        return results
    if isinstance(results, torch.Tensor):
        if out.resize_(results.shape).is_contiguous() and results.dim() > 1:
            if results.mT.is_contiguous():  # LAPACK's order, which the old functions gave `out`
                out.as_strided_(results.shape, results.stride())
        return out.copy_(results)
    targets: Sequence[torch.Tensor] = out
    return type(results)(*(into(*pair) for pair in zip(targets, results, strict=True)))
