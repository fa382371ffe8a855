"""Give a call that has raised a second chance, as its old spelling.

A built-in function is hooked in C, and stays the object that it was. A Python function gets a
wrapper, as does a built-in one where there is no compiler.
"""

from __future__ import annotations

import functools
import inspect
import sys
import traceback
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

import torch

from ...._core import ledger, private
from ...._core.registry import Patch
from ...._core.wrappers import Args, Kwargs, Wrapper
from ..records import Call
from . import audience, built_ins

served: dict[str, list[Call]] = {}  # by target


def may_be_retried(name: str) -> bool:
    """Whether some record is for a function of this name, or for the operator that calls it."""
    name = name.strip("_")
    name = {"itruediv": "idiv", "sub": "rsub"}.get(name, name)
    return any(_last_part(target) == name for target in served)


@functools.cache
def _last_part(target: str) -> str:
    return target.replace(":", ".").rpartition(".")[2].strip("_")


def serve(record: Call, module: ModuleType) -> None:
    target = record.target
    if target in served:
        served[target].append(record)
        return
    *path, name = target.partition(":")[2].split(".")
    owner = getattr(module, path[0], None) if path else module
    function = getattr(owner, name, None)
    if function is None:  # this release has no such function at all
        return
    records = served[target] = [record]
    ledger.on_undo(lambda: served.pop(target).clear())
    innermost = inspect.unwrap(function)
    if isinstance(innermost, FunctionType) or not built_ins.set_handler(
        innermost, functools.partial(_retry, records, innermost)
    ):
        _wrap(owner, name, records)


def _retry(
    records: list[Call], today: Any, error: Exception, args: Args, kwargs: Kwargs | None
) -> Any:
    """The result under the first old meaning that fits, or NotImplemented."""
    if isinstance(error, (torch.OutOfMemoryError, RecursionError)):
        return NotImplemented
    for record in records:
        if not audience.is_served(sys._getframe(), record, record.through):
            continue
        try:
            result = record.old(today, *args, **(kwargs or {}))
        except (TypeError, AttributeError) as mismatch:
            # Arguments that fit no signature, or are no tensors, are not the old spelling either.
            depth = len(list(traceback.walk_tb(mismatch.__traceback__)))
            if depth > (1 if isinstance(mismatch, TypeError) else 2):
                raise
            continue
        if result is not NotImplemented:
            audience.account(record)
            return result
    return NotImplemented


def _is_too_hot_to_wrap(name: str) -> bool:
    """Indexing and in-place arithmetic. A `__getitem__` in Python also makes tensors sequences."""
    return name.endswith("_") and not name.startswith("masked_")


def _wrap(owner: object, name: str, records: list[Call]) -> None:
    target = records[0].target
    if owner is private.TensorBase:  # which cannot be changed
        if _is_too_hot_to_wrap(name):
            return
        owner, target = torch.Tensor, f"torch:Tensor.{name}"
    today = getattr(owner, name)

    def call(wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs) -> Any:
        try:
            return wrapped(*args, **kwargs)
        except Exception as error:
            is_method = instance is not None and isinstance(owner, type)
            result = _retry(records, today, error, (instance, *args) if is_method else args, kwargs)
            if result is NotImplemented:
                raise
            return result

    ledger.set_attribute(owner, name, Wrapper(today, call, Patch(target)))
