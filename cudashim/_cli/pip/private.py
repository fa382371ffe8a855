"""The way to pip's private names, which were checked on pip 22.3, 23.2 and 26.3.

They are used in hooks, rewriting, index, builds, summary and messages, and nowhere else. pip
publishes no types for them, so its objects are `Any`.
"""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any


def pip(path: str) -> Any:
    """A module below `pip._internal`, or what `module:name` names in one."""
    module, _, name = path.partition(":")
    found = import_module(f"pip._internal.{module}")
    return getattr(found, name) if name else found


def wrap(owner: object, name: str, hook: Callable[..., Any]) -> None:
    """Call `hook` in a function's place, with that function as its first argument."""
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: hook(original, *args, **kwargs))
