"""One record of every change, so that all of them can be undone."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any

MISSING: Any = object()

_undo: list[Callable[[], None]] = []
replaced: dict[int, Any] = {}  # id of an original: the original


def on_undo(step: Callable[[], None]) -> None:
    _undo.append(step)


def set_attribute(owner: object, name: str, value: object) -> None:
    original = vars(owner).get(name, MISSING)
    setattr(owner, name, value)
    if callable(original):
        replaced[id(original)] = original
    on_undo(lambda: _restore(owner, name, value, original))


def _restore(owner: object, name: str, ours: Any, original: Any) -> None:
    replaced.pop(id(original), None)
    current = vars(owner).get(name, MISSING)
    if current is ours or (isinstance(current, staticmethod) and current.__func__ is ours):
        delattr(owner, name) if original is MISSING else setattr(owner, name, original)
    elif current is not MISSING:
        # Someone patched on top. Theirs stays; ours is spliced out if it can be, and is inert if
        # not.
        import wrapt

        with contextlib.suppress(wrapt.WrapperNotOutermostError):
            wrapt.unwrap_object(owner, name, ours, missing_ok=True)


def write_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def set_variable(name: str, value: str | None) -> None:
    original = os.environ.get(name)
    write_variable(name, value)
    # A value that the program has written since is its own.
    on_undo(lambda: write_variable(name, original) if os.environ.get(name) == value else None)


def mark() -> int:
    return len(_undo)


def undo(to: int = 0) -> None:
    while len(_undo) > to:
        _undo.pop()()


@contextlib.contextmanager
def transaction() -> Iterator[None]:
    start = mark()
    try:
        yield
    except BaseException:
        undo(start)
        raise
