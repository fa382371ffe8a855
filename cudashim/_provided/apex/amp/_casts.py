"""O1's casts, which hold from `initialize` on, inside the model and outside it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from cudashim._core import ledger, private, state, usage
from cudashim._core.registry import degraded

from ._amp_state import _amp_state

_region = contextlib.ExitStack()
_ON_HOST = degraded("its casts also reach host tensors, which this backend cannot tell apart")


def start_casting() -> None:
    if state.bound().device_type == "cpu":
        usage.note("apex.amp.initialize(opt_level='O1')", _ON_HOST)
    # The region never ends, and so would never drop its cached copies of the weights.
    _region.enter_context(torch.autocast("cuda", torch.float16, cache_enabled=False))
    _amp_state.casting = True
    ledger.on_undo(stop_casting)


def stop_casting() -> None:
    _region.close()
    _amp_state.casting = False


@contextlib.contextmanager
def disable_casts() -> Iterator[None]:
    if not _amp_state.casting:
        yield
        return
    _amp_state.casting = False
    try:
        with torch.autocast("cuda", enabled=False):
            yield
    finally:
        _amp_state.casting = True


def converted(values: Any, dtype: torch.dtype) -> Any:
    return private.tree_map_only(
        Tensor, lambda t: t.to(dtype) if t.is_floating_point() else t, values
    )


def _casting_to(choose: Callable[[Any], torch.dtype]) -> Callable[[Any], Any]:
    def decorate(function: Any) -> Any:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if _amp_state.casting:
                args, kwargs = converted((args, kwargs), choose((args, kwargs)))
            return function(*args, **kwargs)

        return call

    return decorate


def _widest(values: Any) -> torch.dtype:
    dtypes = [t.dtype for t in private.tree_leaves(values) if isinstance(t, Tensor)]
    return functools.reduce(torch.promote_types, dtypes, torch.float16)


def _registering(decorate: Callable[[Any], Any]) -> Callable[[Any, str], None]:
    def register(module: Any, name: str) -> None:
        if not hasattr(module, name):
            raise ValueError(f"No function named {name} in module {module}.")
        setattr(module, name, decorate(getattr(module, name)))

    return register


half_function = _casting_to(lambda _: torch.float16)
float_function = _casting_to(lambda _: torch.float32)
promote_function = _casting_to(_widest)
register_half_function = _registering(half_function)
register_float_function = _registering(float_function)
register_promote_function = _registering(promote_function)
