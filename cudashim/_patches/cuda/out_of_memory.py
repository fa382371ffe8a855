"""`except torch.cuda.OutOfMemoryError`, where a device raises a plain RuntimeError instead.

The error comes from C++, from any operator, and `except` consults no `__subclasscheck__`. But
Python evaluates the clause's expression while the error is being handled. So for as long as the
error at hand is the device's own, the name stands for that error's class.
"""

from __future__ import annotations

import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ..._core import ledger, state, views
from ..._core.registry import Hook, Record

if TYPE_CHECKING:
    from ..._backends.base import Backend

_NAME = "OutOfMemoryError"
_CUDAS_WORDS = "CUDA out of memory"


def _class_to_catch(usual: type[BaseException]) -> type[BaseException]:
    error, backend = sys.exc_info()[1], state.backend
    if not isinstance(error, RuntimeError) or backend is None or not views.redirecting():
        return usual
    if str(backend.out_of_memory_text) not in str(error):
        return usual
    if _CUDAS_WORDS not in str(error):
        error.args = (f"{_CUDAS_WORDS}. {error}",)
    return type(error)


def _look_up_at_each_use(module: ModuleType) -> None:
    """A module's `__getattr__` is asked only for names that it lacks, so others cost nothing."""
    usual, others = vars(module).pop(_NAME), vars(module).get("__getattr__")
    ledger.on_undo(lambda: setattr(module, _NAME, usual))

    def __getattr__(name: str) -> Any:
        if name == _NAME:
            return _class_to_catch(usual)
        if others is None:
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        return others(name)

    ledger.set_attribute(module, "__getattr__", __getattr__)


def _raises_a_plain_error(backend: Backend) -> bool:
    return backend.out_of_memory_text is not None


PATCHES: list[Record] = [
    Hook(module, _look_up_at_each_use, only_if=_raises_a_plain_error)
    for module in ("torch", "torch.cuda")
]
