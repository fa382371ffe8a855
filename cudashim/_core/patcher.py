"""Apply records, through the ledger, as their modules load."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Iterable
from importlib.machinery import PathFinder
from types import ModuleType
from typing import Any

from packaging.version import InvalidVersion, Version

from . import dispatch, import_hook, ledger, state, usage
from .lazy import torch
from .registry import Hook, Kernel, Patch, Record, degraded

_libraries: dict[tuple[str, str], Any] = {}  # by namespace and dispatch key


@functools.cache
def _release(version: str) -> tuple[int, ...]:
    try:
        return Version(version).release
    except InvalidVersion:
        return (sys.maxsize,)


def in_range(record: Record) -> bool:
    if not (record.since or record.before):
        return True
    package = sys.modules[record.module.partition(".")[0]]
    version = _release(str(getattr(package, "__version__", "")))
    if record.since and version < _release(record.since):
        return False
    return not record.before or version < _release(record.before)


def apply(records: Iterable[Record]) -> None:
    awaited: dict[str, list[Record]] = {}
    for record in records:
        if isinstance(record, Patch) and record.replace is None:
            continue
        import_hook.when_imported(record.module, functools.partial(_apply_in, record))
        if not record.optional and record.module not in sys.modules:
            awaited.setdefault(record.module, []).append(record)
    for module, its_records in awaited.items():
        _watch_for_a_move(module, its_records)


def _apply_in(record: Record, module: ModuleType) -> None:
    with state.lock:
        if not state.patched or not in_range(record):
            return
        if isinstance(record, Patch):
            _set_attribute(record, module)
        elif isinstance(record, Hook):
            record.run(module)
        elif isinstance(record, Kernel):
            _register(record)


def _report_moved(target: str) -> None:
    reason = f"{target} has moved in this version, so it is not patched. Please report this"
    usage.note(target.replace(":", "."), degraded(reason))


def _watch_for_a_move(name: str, records: list[Record]) -> None:
    """A module that has moved is never imported, so each package above it looks for its child."""

    def look(child: str, package: ModuleType) -> None:
        if child in sys.modules or PathFinder.find_spec(child, vars(package).get("__path__", [])):
            return
        if state.patched and any(map(in_range, records)):
            _report_moved(name)

    child = name
    while "." in child and child not in sys.modules:
        parent = child.rpartition(".")[0]
        import_hook.when_imported(parent, functools.partial(look, child))
        child = parent


def _register(kernel: Kernel) -> None:
    namespace, _, name = kernel.operator.partition("::")
    packet, _, overload = name.partition(".")
    try:
        op = getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")
    except AttributeError:
        if not kernel.optional:
            _report_moved(kernel.operator)
        return
    key = kernel.key or dispatch.own_key()
    if (namespace, key) not in _libraries:
        _libraries[namespace, key] = torch.library.Library(namespace, "IMPL", key)
        ledger.on_undo(lambda: _libraries.pop((namespace, key))._destroy())
    function = functools.partial(kernel.function, op)
    dispatch.set_kernel(_libraries[namespace, key], op.name(), key, function, kernel.with_keyset)


def _lookup(owner: object, name: str) -> Any:
    if isinstance(owner, type):
        return inspect.getattr_static(owner, name, ledger.MISSING)
    return vars(owner).get(name, ledger.MISSING)


def _set_attribute(patch: Patch, module: ModuleType) -> None:
    replace = patch.replace
    assert replace is not None
    *path, name = patch.target.partition(":")[2].split(".")
    owner: Any = module
    if type(module).__name__.endswith("Module") and "m" in vars(module) and not path:
        owner = module.m  # torch.backends.* stand in for the modules that hold their functions
    for part in path:
        owner = getattr(owner, part, None)
    original = ledger.MISSING if owner is None else _lookup(owner, name)
    if original is ledger.MISSING and not (owner and getattr(replace, "adds_attribute", False)):
        if not patch.optional:
            _report_moved(patch.target)
        return
    replacement = replace(original, patch)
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
        elif held is not ledger.MISSING:  # a plugin's own version
            ledger.set_attribute(alias, name, replace(held, patch))

    for alias in patch.aliases:
        import_hook.when_imported(alias, follow)
