"""The commonest calls, answered without a Python frame.

A frame alone costs more than reading `x.is_cuda` does, so `shortcuts.c` is compiled at install
where there is a C compiler. It only reads tables that the Python paths fill, and hands them all
that it does not find there, so without it the answers are the same.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sized
from types import GetSetDescriptorType, MethodType
from typing import TYPE_CHECKING, Any

from .. import views

if TYPE_CHECKING:
    import torch

compiled: Any
try:
    from . import shortcuts as compiled  # type: ignore[attr-defined, no-redef]
except ImportError:
    compiled = None
if getattr(compiled, "REVISION", 1) != 2:  # an editable install keeps its build through an update
    compiled = None


# By an argument's type and value. None: it stays as it is.
Routes = Mapping[type, Mapping[Any, Any]]


def factory(
    original: Any,
    otherwise: Callable[..., Any],
    routes: Routes,
    doubtful_dtypes: frozenset[Any],
    plain_options: Mapping[str, Routes],
    implied_dtype: Callable[[], Any] | None,
) -> Callable[..., Any]:
    """Takes a call whose keywords are all in `plain_options`, but for a device in `routes`."""
    if compiled is None:
        return otherwise
    state = (original, otherwise, routes, doubtful_dtypes, views.open_blocks)
    return compiled.factory((*state, plain_options, implied_dtype))  # type: ignore[no-any-return]


def mover(
    original: Any, otherwise: Callable[..., Any], routes: Routes, doubtful_dtypes: frozenset[Any]
) -> Callable[..., Any]:
    """Takes `to(tensor, argument)`, for an argument in `routes`."""
    if compiled is None:
        return otherwise
    state = (original, otherwise, routes, doubtful_dtypes, views.open_blocks)
    return compiled.mover(state)  # type: ignore[no-any-return]


def binder(function: Callable[..., Any], from_class: Callable[..., Any]) -> Callable[..., Any]:
    """A descriptor's `__get__`, which binds `function` to an instance."""
    if compiled is not None:
        return compiled.binder((function, from_class))  # type: ignore[no-any-return]

    def get(descriptor: Any, instance: object, owner: object = None) -> Any:
        if instance is None:
            return from_class(descriptor, instance, owner)
        return MethodType(function, instance)

    return get


def caller_test(decide: Callable[[], bool]) -> Callable[[], bool]:
    """`decide`, which says whether its caller is legacy, unless that is known to be native."""
    return compiled.caller_test((views.verdicts, decide)) if compiled else decide


def reader(
    read: Callable[[Any], Any],
    carefully: Callable[[Any, Any], Any],
    overridden: Callable[[Any], bool],
    get_index: Callable[[Any], int],
    is_legacy: Mapping[int, bool],
    answers: Mapping[int, Any],
    reading: Sized,
    is_cpu: GetSetDescriptorType,
) -> Callable[[Any], Any]:
    """A tensor property's getter.

    `is_legacy` is by the id of the reader's code. `answers` is by the device's index, with -1 for
    the host: a meta tensor has that index too, so `is_cpu` is asked first.
    """
    open_blocks, getframe, is_host = views.open_blocks, sys._getframe, is_cpu.__get__
    if compiled is not None:
        state = (read, carefully, overridden, get_index, is_legacy, answers, reading, open_blocks)
        return compiled.reader((views.verdicts, *state, is_cpu))  # type: ignore[no-any-return]

    def get(tensor: torch.Tensor) -> Any:
        try:
            if overridden(tensor):
                pass
            elif not is_legacy[id(getframe(1).f_code)]:
                return read(tensor)
            elif not (reading or open_blocks):
                index = get_index(tensor)
                if index >= 0 or is_host(tensor):
                    return answers[index]
        except (KeyError, ValueError):  # something new, or C code with no frame above it
            pass
        return carefully(tensor, views.caller())

    return get
