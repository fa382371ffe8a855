"""Carry CUDA_VISIBLE_DEVICES over to the vendors' variables, at install and at each write."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from ..._core import import_hook, ledger, state, usage
from . import cuda_variable
from .vendor_variable import Visibility

if TYPE_CHECKING:
    from ..base import Backend

_UNSET = "unset"
_selections: dict[str, _Selection] = {}  # by the vendor's variable
_set_by_program: set[str] = set()  # these keep their value at uninstall
_watching = False
_writing = False


def _differs(reason: str) -> None:
    from ..._core.registry import degraded

    usage.note(cuda_variable.NAME, degraded(reason))


def variable_in_force(rule: Visibility) -> str:
    rule = rule.in_force()
    return next((name for name in rule.outranked_by if name in os.environ), rule.variable)


def entries_of(rule: Visibility, value: str | None) -> list[str] | None:
    """The devices that a vendor's variable lists. None means all of them."""
    rule = rule.in_force()
    if value is None or (rule.empty_shows_all and value.strip() in ("", "default")):
        return None
    entries = [entry.strip() for entry in value.removeprefix(rule.prefix).split(",")]
    entries = [] if value in (rule.nothing, "", "-1") else entries
    return entries if rule.keeps_order else _ascending(entries)


def _ascending(entries: list[str]) -> list[str]:
    return sorted(entries, key=lambda entry: [part.zfill(9) for part in entry.split(".")])


def value_for(rule: Visibility, entries: list[str]) -> str:
    rule = rule.in_force()
    ordered = entries if rule.keeps_order else _ascending(entries)
    if ordered != entries:
        _differs(
            f"{rule.variable} cannot reorder devices, "
            f"so {','.join(entries)} is used as {','.join(ordered)}"
        )
    return rule.prefix + ",".join(ordered) if ordered else rule.nothing


class _Selection:
    """One vendor's variable: what was set from outside (the allocation), and what we wrote."""

    def __init__(self, backend: type[Backend], rule: Visibility) -> None:
        self.backend, self.rule, self.variable = backend, rule, variable_in_force(rule)
        # It tells a child which value is ours, and what it replaced.
        self.note_name = f"_CUDASHIM_{self.variable}"
        self.when_plugin_loaded: str | None = None
        self.at_install = current = os.environ.get(self.variable)
        self.written = current
        written, allocation, same_ids = (*os.environ.get(self.note_name, "").split("|"), "", "")[:3]
        if self.note_name in os.environ and written == (_UNSET if current is None else current):
            self.allocation, self.same_ids = (
                None if allocation == _UNSET else allocation,
                bool(same_ids),
            )
        else:
            self.allocate(current, os.environ.get(cuda_variable.NAME))

    def allocate(self, value: str | None, cuda: str | None) -> None:
        self.allocation = value
        # A scheduler sets both to the same ids. CUDA's later values then use those ids too.
        self.same_ids = bool(value and cuda and value.replace(" ", "") == cuda.replace(" ", ""))

    def pick(self, cuda: str) -> list[str] | None:
        wanted = cuda_variable.parse(cuda)
        allocation = entries_of(self.rule, self.allocation)
        if allocation is None:
            allocation = self.backend.usable_ids()
        if self.same_ids and allocation is not None and set(wanted) <= set(allocation):
            return wanted
        if any(map(cuda_variable.is_uuid, wanted)):
            _differs(
                "it lists NVIDIA UUIDs, which name no device here, "
                f"so {self.variable} is left as it was"
            )
            return None
        if allocation is None:
            return wanted
        inside = next(
            (n for n, entry in enumerate(wanted) if int(entry) >= len(allocation)), len(wanted)
        )
        return [allocation[int(entry)] for entry in wanted[:inside]]

    def carry(self, cuda: str | None) -> None:
        picked = None if cuda is None else self.pick(cuda)
        self.write(self.allocation if picked is None else value_for(self.rule, picked))

    def write(self, value: str | None) -> None:
        with paused():
            ledger.write_variable(self.variable, value)
        self.note(value)

    def note(self, value: str | None) -> None:
        parts = [_UNSET if part is None else part for part in (value, self.allocation)]
        with paused():
            ledger.write_variable(self.note_name, "|".join([*parts, "1" * self.same_ids]))
        self.written = value


def follow(backends: Iterable[type[Backend]]) -> None:
    """Set these backends' variables, and keep them in step with CUDA's until the ledger is undone.

    This is called at install, and again just before a backend is loaded.
    """
    if not _watching:
        _watch_writes()
    for backend in backends:
        for name, value in backend.default_variables().items():
            if name not in os.environ:
                ledger.set_variable(name, value)
        if backend.visibility is None:
            continue
        known = _selections.get(variable_in_force(backend.visibility))
        cuda = os.environ.get(cuda_variable.NAME)
        if known is None:
            _follow(_Selection(backend, backend.visibility))
        elif cuda is not None and known.allocation is None and backend.usable_ids():
            known.carry(cuda)  # only now that torch is imported are the ids known


def _follow(selection: _Selection) -> None:
    note = os.environ.get(selection.note_name)

    def stop() -> None:
        del _selections[selection.variable]
        if (
            os.environ.get(selection.variable) == selection.written
            and selection.variable not in _set_by_program
        ):
            ledger.write_variable(selection.variable, selection.at_install)
        _set_by_program.discard(selection.variable)
        ledger.write_variable(selection.note_name, note)

    def note_what_it_read(plugin: object) -> None:
        selection.when_plugin_loaded = os.environ.get(selection.variable)

    _selections[selection.variable] = selection
    ledger.on_undo(stop)
    if selection.rule.read_at_import and selection.backend.plugin:
        import_hook.when_imported(selection.backend.plugin, note_what_it_read)
    selection.carry(os.environ.get(cuda_variable.NAME))


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Writes to the environment inside this block are not carried over."""
    global _writing
    _writing = True
    try:
        yield
    finally:
        _writing = False


def _watch_writes() -> None:
    """os.environ calls these by name. An audit hook would slow every frame look-up for good."""
    global _watching

    def watched(original: Callable[..., None]) -> Callable[..., None]:
        def write(name: Any, *value: Any) -> None:
            if _watching and not _writing:
                _on_write(os.fsdecode(name), os.fsdecode(value[0]) if value else None)
            original(name, *value)

        return write

    def stop() -> None:
        global _watching
        _watching = False

    for name in ("putenv", "unsetenv"):
        ledger.set_attribute(os, name, watched(getattr(os, name)))
    _watching = True
    ledger.on_undo(stop)


def _warn_if_too_late(name: str, value: str | None) -> bool:
    backend = state.backend
    if backend is None or not state.patched or not backend.started:
        return False
    if value != os.environ.get(name):
        usage.warn_once(
            f"{name} was changed after the device was first used. "
            "As on CUDA, that affects only new processes. Set it before the first CUDA call.",
            key="late selection",
        )
    return True


def _on_write(name: str, value: str | None) -> None:
    if name == cuda_variable.NAME:
        if not _warn_if_too_late(name, value):
            for selection in list(_selections.values()):
                selection.carry(value)
    elif name in _selections and value != _selections[name].written:
        selection = _selections[name]
        # The program set the vendor's variable itself, and that is the new allocation.
        _set_by_program.add(name)
        selection.allocate(value, os.environ.get(cuda_variable.NAME))
        selection.note(value)  # os.environ is in the middle of writing the variable itself


def _left_after_import(selection: _Selection, count: int) -> int:
    """The plugin has counted its devices already, so all that can be done is to hide the last."""
    then = entries_of(selection.rule, selection.when_plugin_loaded)
    now = entries_of(selection.rule, os.environ.get(selection.variable))
    if now == then:
        return count
    if now is None or now != (then or [str(n) for n in range(count)])[: len(now)]:
        _differs(
            f"{selection.backend.plugin} chose its devices when it was imported, so the first of "
            "those are used. Set the variable before importing torch"
        )
    return count if now is None else min(count, len(now))


def usable_count(backend: Backend, count_devices: Callable[[], int]) -> int:
    """How many of the devices that the backend counts CUDA_VISIBLE_DEVICES leaves."""
    value = os.environ.get(cuda_variable.NAME)
    wanted = None if value is None else cuda_variable.parse(value)
    if wanted == []:
        return 0
    count = count_devices()
    rule = backend.visibility
    if rule and rule.read_at_import and variable_in_force(rule) in _selections:
        count = _left_after_import(_selections[variable_in_force(rule)], count)
    if count == 0 and wanted is None and not (rule and variable_in_force(rule) in os.environ):
        raise backend.unusable("it found no device. Check its driver")
    if wanted is not None and rule is None and not any(map(cuda_variable.is_uuid, wanted)):
        wanted = wanted[
            : next((n for n, entry in enumerate(wanted) if int(entry) >= count), len(wanted))
        ]
        count = len(wanted)
        if wanted != [str(n) for n in range(count)]:
            _differs(
                f"{backend.name} has no visibility variable, "
                f"so its first devices are used in place of {value}"
            )
    if count == 0:
        selected = f"{cuda_variable.NAME}={value}" if value else rule and variable_in_force(rule)
        _differs(
            f"{selected} leaves no {backend.name} device, "
            "so the program sees no GPU and may run on the CPU"
        )
    return count


def ids_in_use(backend: Backend) -> list[str]:
    """This process's devices, in order, as the vendor's variable names them."""
    count, rule = backend.device_count(), backend.visibility
    listed = None
    if rule is not None:
        listed = entries_of(rule, os.environ.get(variable_in_force(rule)))
    elif cuda_variable.NAME in os.environ:
        listed = cuda_variable.parse(os.environ[cuda_variable.NAME])
    return (listed or [str(index) for index in range(count)])[:count]
