"""Wrap other people's `set_cuda_visible_devices` helpers as their modules load."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

from ..._core import import_hook, ledger, usage
from . import cuda_variable

KNOWN = (
    "auto_round.utils.device:set_cuda_visible_devices",
    "auto_round.utils:set_cuda_visible_devices",
)


def wrap(helpers: Iterable[str]) -> None:
    for helper in dict.fromkeys((*KNOWN, *helpers)):
        import_hook.when_imported(helper.partition(":")[0], functools.partial(_wrap_in, helper))


def _wrap_in(helper: str, module: ModuleType) -> None:
    import wrapt

    from ..._core.registry import Patch
    from ..._core.wrappers import Wrapper

    try:
        owner, name, original = wrapt.resolve_path(module, helper.partition(":")[2])
    except AttributeError:
        if helper not in KNOWN:
            usage.warn_once(
                f"the helper {helper} does not exist, so it was not wrapped. Check --helpers."
            )
        return
    if type(original) is not Wrapper:
        ledger.set_attribute(owner, name, Wrapper(original, _call_then_carry, Patch(helper)))
    elif original._self_patch.target != helper:  # imported from a module that is already wrapped
        setattr(owner, name, original.__wrapped__)
        ledger.set_attribute(owner, name, original)


def _process_value() -> str | None:
    """The C library's value, which os.environ misses when a helper writes it from native code."""
    if os.name != "posix":
        return os.environ.get(cuda_variable.NAME)
    import ctypes

    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_char_p
    value = getenv(cuda_variable.NAME.encode())
    return None if value is None else os.fsdecode(value)


def _call_then_carry(
    wrapped: Callable[..., Any], instance: object, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    before = _process_value()
    try:
        return wrapped(*args, **kwargs)
    finally:
        if (after := _process_value()) != before:
            ledger.write_variable(cuda_variable.NAME, after)
