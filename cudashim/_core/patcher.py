"""Apply patch records, through the ledger, as their modules load."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Iterable
from types import ModuleType
from typing import Any

from packaging.version import InvalidVersion, Version

from . import import_hook, ledger, state, usage
from .registry import Patch, degraded


@functools.cache
def _release(version: str) -> tuple[int, ...]:
    try:
        return Version(version).release
    except InvalidVersion:
        return (sys.maxsize,)


def in_range(patch: Patch) -> bool:
    if not (patch.since or patch.before):
        return True
    package = sys.modules[patch.target.partition(":")[0].partition(".")[0]]
    version = _release(str(getattr(package, "__version__", "")))
    return (not patch.since or version >= _release(patch.since)) and (
        not patch.before or version < _release(patch.before)
    )


def apply(patches: Iterable[Patch]) -> None:
    for patch in patches:
        if patch.replace is not None:
            import_hook.when_imported(
                patch.target.partition(":")[0], functools.partial(_apply_in, patch)
            )


def _lookup(owner: Any, name: str) -> Any:
    if isinstance(owner, type):
        return inspect.getattr_static(owner, name, ledger.MISSING)
    return vars(owner).get(name, ledger.MISSING)


def _apply_in(patch: Patch, module: ModuleType) -> None:
    assert patch.replace is not None
    with state.lock:
        if not state.patched or not in_range(patch):
            return
        *path, name = patch.target.partition(":")[2].split(".")
        owner: Any = module
        if type(module).__name__.endswith("Module") and "m" in vars(module) and not path:
            owner = module.m  # torch.backends.* stand in for the modules that hold their functions
        for part in path:
            owner = getattr(owner, part, None)
        original = ledger.MISSING if owner is None else _lookup(owner, name)
        if original is ledger.MISSING and not (
            owner and getattr(patch.replace, "adds_attribute", False)
        ):
            if not patch.optional:
                reason = f"{patch.target} has moved in this version, so it is not patched. Please report this"
                usage.note(patch.name, degraded(reason))
            return
        replacement = patch.replace(original, patch)
        if hasattr(replacement, "install_on"):
            replacement.install_on(owner, name)
            return
        if replacement is original:
            return
        ledger.set_attribute(owner, name, replacement)

        def follow(alias: ModuleType) -> None:
            held = _lookup(alias, name)
            if held is original:
                ledger.set_attribute(alias, name, replacement)
            elif held is replacement:  # imported from the patched module
                setattr(alias, name, original)
                ledger.set_attribute(alias, name, replacement)
            elif held is not ledger.MISSING and patch.replace:  # a plugin's own version
                ledger.set_attribute(alias, name, patch.replace(held, patch))

        for alias in patch.aliases:
            import_hook.when_imported(alias, follow)
