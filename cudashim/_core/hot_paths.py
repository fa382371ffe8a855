"""Wrappers for the calls that every training step makes.

Each runs one plain function, its path, which is chosen when the backend is bound or the settings
change. So a call tests only its own arguments, and whoever took the wrapper earlier follows too.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import BuiltinFunctionType
from typing import Any

from . import ledger, speedups, state
from .registry import Patch
from .wrappers import Args, Kwargs, Wrapper

Path = Callable[..., Any]
_choosers: list[Callable[[], None]] = []


@state.on_reset
def choose_again() -> None:
    for choose in _choosers:
        choose()


def wrap(original: Any, patch: Patch, choose_path: Callable[[], Path]) -> Wrapper:
    """For a method, the path takes the instance first."""
    is_method = "." in patch.target.partition(":")[2]
    path = original

    class HotWrapper(Wrapper):
        """A type of its own, since Python looks `__call__` and `__get__` up on the type."""

    def through_wrapt(
        wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs
    ) -> Any:
        if is_method and instance is not None:
            return path(instance, *args, **kwargs)
        return path(*args, **kwargs)

    def take(chosen: Path) -> None:
        nonlocal path
        if is_method and chosen is not original:  # a bound method is pickled by its name
            if isinstance(chosen, BuiltinFunctionType):  # whose name cannot be set
                chosen = functools.partial(chosen)
            functools.update_wrapper(chosen, original)
            chosen.__name__ = patch.target.rpartition(".")[2]
        path = chosen
        HotWrapper.__call__ = staticmethod(chosen)  # type: ignore[method-assign]
        if is_method:  # a fraction of what wrapt's binding costs
            HotWrapper.__get__ = speedups.binder(chosen, Wrapper.__get__)  # type: ignore[method-assign]

    def choose() -> None:
        take(choose_path())

    def retire() -> None:
        _choosers.remove(choose)
        take(original)

    choose()
    _choosers.append(choose)
    ledger.on_undo(retire)
    return HotWrapper(original, through_wrapt, patch)
