"""Carry CUDA_VISIBLE_DEVICES over to the vendors' variables, at install and at each write."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from ..._core import import_hook, ledger, state, usage
from . import choice, cuda_variable
from .choice import Choice
from .vendor_variable import Visibility

if TYPE_CHECKING:
    from ..base import Backend

_UNSET = "unset"
_AUTOLOAD = "TORCH_DEVICE_BACKEND_AUTOLOAD"
_selections: dict[str, _Selection] = {}  # by the vendor's variable
_set_by_program: set[str] = set()  # these keep their value at uninstall
_watching = False
_writing = False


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
    return entries if rule.keeps_order else choice.ascending(entries)


def value_for(rule: Visibility, entries: list[str]) -> str:
    rule = rule.in_force()
    if not rule.keeps_order and entries != (ordered := choice.ascending(entries)):
        raise ValueError(
            f"{rule.variable} cannot reorder cards. List them in the order {','.join(ordered)}."
        )
    return rule.prefix + ",".join(entries) if entries else rule.nothing


def _same_list(first: str | None, second: str | None) -> bool:
    return bool(first and second and first.replace(" ", "") == second.replace(" ", ""))


class _Selection:
    """One vendor's variable: what was set from outside (the allocation), and what we wrote."""

    def __init__(self, backend: type[Backend], rule: Visibility) -> None:
        self.backend, self.rule, self.variable = backend, rule, variable_in_force(rule)
        # It tells a child which value is ours, and what it replaced.
        self.note_name = f"_CUDASHIM_{self.variable}"
        # If the runtime has read the variable before CUDA would have: why, and what it read.
        self.read_early: tuple[str, str | None] | None = None
        self.at_install = self.written = current = os.environ.get(self.variable)
        written, allocation, by_program = (*os.environ.get(self.note_name, "").split("|"), "", "")[
            :3
        ]
        is_ours = written == (_UNSET if current is None else current)
        self.is_inherited = self.note_name in os.environ and is_ours
        self.allocation = current
        self.is_programs_own = self.is_inherited and bool(by_program)
        if self.is_inherited:
            self.allocation = None if allocation == _UNSET else allocation

    def allotted(self) -> list[str] | None:
        cards = entries_of(self.rule, self.allocation)
        return self.backend.usable_ids() if cards is None else cards

    def renumber(self) -> None:
        """A scheduler sets both variables to the same ids. CUDA's then becomes positions.

        A launcher that hands out its entries and one that counts from 0 then mean the same cards.
        """
        cuda = os.environ.get(cuda_variable.NAME)
        if not self.is_inherited and _same_list(cuda, self.allocation) and self.allotted():
            with paused():
                ledger.write_variable(
                    cuda_variable.NAME, positions := self._as_positions(str(cuda))
                )

            def restore() -> None:
                if os.environ.get(cuda_variable.NAME) == positions:
                    with paused():
                        ledger.write_variable(cuda_variable.NAME, cuda)

            ledger.on_undo(restore)

    def _as_positions(self, ids: str) -> str:
        cards = self.allotted() or []
        listed = ids.removeprefix(self.rule.in_force().prefix).split(",")
        return ",".join(str(cards.index(card.strip())) for card in listed)

    def pick(self, cuda: str) -> Choice:
        if self.is_programs_own and _same_list(cuda, self.allocation) and self.allotted():
            cuda = self._as_positions(cuda)  # a portable program sets every vendor's variable
        picked = choice.named(cuda, self.backend.name, self.allotted())
        if self.rule.in_force().keeps_order:
            return picked
        return choice.without_reordering(picked, self.variable, self.allotted())

    def carry(self, cuda: str | None) -> None:
        self.write(self.allocation if cuda is None else value_for(self.rule, self.pick(cuda).cards))

    def write(self, value: str | None) -> None:
        with paused():
            ledger.write_variable(self.variable, value)
        self.note(value)

    def note(self, value: str | None) -> None:
        parts = [_UNSET if part is None else part for part in (value, self.allocation)]
        with paused():
            ledger.write_variable(self.note_name, "|".join([*parts, "1" * self.is_programs_own]))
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
        if backend.visibility.read_at_import:
            _keep_plugins_out_of_torchs_import()
        known = _selections.get(variable_in_force(backend.visibility))
        cuda = os.environ.get(cuda_variable.NAME)
        if known is None:
            _follow(_Selection(backend, backend.visibility))
        elif cuda is not None and known.allocation is None and backend.usable_ids():
            known.carry(cuda)  # only now that torch is imported are the ids known


def _keep_plugins_out_of_torchs_import() -> None:
    """The plugin is then loaded at the first CUDA use, when the program has chosen its cards."""
    if "torch" not in sys.modules and _AUTOLOAD not in os.environ:
        ledger.set_variable(_AUTOLOAD, "0")
        import_hook.when_imported("torch", lambda torch: ledger.write_variable(_AUTOLOAD, None))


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
        cause = f"{selection.backend.plugin} chose its cards when it was imported"
        selection.read_early = cause, os.environ.get(selection.variable)

    _selections[selection.variable] = selection
    ledger.on_undo(stop)
    if selection.rule.read_at_import and selection.backend.plugin:
        import_hook.when_imported(selection.backend.plugin, note_what_it_read)
    selection.renumber()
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
    if backend.has_only_counted():  # which on CUDA leaves the choice open
        if selection := _selection_of(backend):
            cause = f"{backend.name} chose its cards when the program counted them"
            selection.read_early = selection.read_early or (cause, selection.written)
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
        selection.allocation, selection.is_programs_own = value, True
        selection.note(value)  # os.environ is in the middle of writing the variable itself


def _selection_of(backend: Backend) -> _Selection | None:
    return _selections.get(variable_in_force(backend.visibility)) if backend.visibility else None


def _without_a_variable(backend: Backend, value: str, count: int) -> Choice:
    cards = [str(index) for index in range(count)]
    picked = choice.named(value, backend.name, None)
    if not picked.refused:
        picked = Choice(list(itertools.takewhile(cards.__contains__, picked.cards)))
    refusal = (
        f"{backend.name} has no variable that selects cards. Set {cuda_variable.NAME}="
        f"{choice.first_positions(count)}, and name the card in the program, as in 'cuda:1'."
    )
    return choice.among(picked, cards, refusal)


def _as_the_runtime_has_it(selection: _Selection, value: str | None, count: int) -> Choice:
    """`count` is the runtime's. It may have read the variable before the program's last word."""
    rule, now = selection.rule, os.environ.get(selection.variable)
    picked = Choice(entries_of(rule, now) or []) if value is None else selection.pick(value)
    if value is not None and now != value_for(rule, picked.cards):
        picked = Choice(entries_of(rule, now) or [])  # the program has since set the vendor's own
    every_card = selection.allotted() or [str(index) for index in range(count)]
    if entries_of(rule, now) is None and not picked.refused:
        picked = Choice(every_card)
    cause, then = selection.read_early or ("", now)
    if then == now and count > len(picked.cards) > 0:
        cause, then = f"{selection.backend.name} had chosen its cards already", None
    if then == now:
        # A card that the machine lacks ends the list.
        return picked if count >= len(picked.cards) else Choice(picked.cards[:count])
    setting = f"{selection.variable}={now}" if value is None else f"{cuda_variable.NAME}={value}"
    refusal = f"{cause}. Set {setting} in the shell, or at the top of the program."
    numbered = entries_of(rule, then)
    return choice.among(picked, (every_card if numbered is None else numbered)[:count], refusal)


def choose(backend: Backend, count_devices: Callable[[], int]) -> Choice:
    """What CUDA_VISIBLE_DEVICES leaves of the devices that the backend counts."""
    value = os.environ.get(cuda_variable.NAME)
    if value is not None and not cuda_variable.parse(value):
        return Choice([])
    count, selection = count_devices(), _selection_of(backend)
    if count == 0 and value is None and not (selection and selection.variable in os.environ):
        raise backend.unusable("it found no device. Check its driver")
    if selection is not None:
        picked = _as_the_runtime_has_it(selection, value, count)
    elif value is not None and backend.visibility is None:
        picked = _without_a_variable(backend, value, count)
    else:
        picked = Choice([str(index) for index in range(count)])
    if picked.cards or picked.refused:
        return picked
    name = selection.variable if selection and value is None else cuda_variable.NAME
    leaves = f"{name}={os.environ.get(name)} leaves no {backend.name} device"
    usage.warn_once(f"{leaves}, so as on CUDA the program sees no GPU. Set {name}=0 for the first.")
    return Choice([], 0, f"{leaves}. Set {name}=0 for the first.")


def ids_in_use(backend: Backend) -> list[str]:
    """This process's devices, in order, as the vendor's variable names them."""
    return backend.chosen().cards
