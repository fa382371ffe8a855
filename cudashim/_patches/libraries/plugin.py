"""The boundary with the vendor's plugin, which patches torch too, before us or after us."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

import torch

from ..._backends import discovery, installed
from ..._core import ledger, patcher, state, usage, views
from ..._core.registry import Hook, Patch, Record, emulated
from ..._core.wrappers import Args, Kwargs, Replace, is_wrapper, wrap_always, wrap_unless_native
from ..cuda import profiler
from ..distributed import groups
from ..tensors import serialization

if TYPE_CHECKING:
    from ..._backends.base import Backend


def _has_plugin(backend: Backend) -> bool:
    return backend.plugin is not None


def _on_top(target: str, replace: Replace) -> Patch:
    """For a name that we have patched, and that a plugin which loads later may replace."""

    def unless_ours(original: Any, patch: Patch) -> Any:
        return original if is_wrapper(original) else replace(original, patch)

    return Patch(target, unless_ours, only_if=_has_plugin, optional=True)


def _replacement_for(original: Any) -> Any:
    home = sys.modules.get(getattr(original, "__module__", None) or "")
    current: Any = getattr(home, "__dict__", {}).get(getattr(original, "__name__", None))
    return current if is_wrapper(current) and current.__wrapped__ is original else None


def _refresh_imported_names(module: ModuleType) -> None:
    """A plugin that loaded first took torch's functions by name, and would call them past us."""
    package = (str(state.bound().plugin),)
    for name, member in list(sys.modules.items()):
        if not (isinstance(member, ModuleType) and views.within(name, package)):
            continue
        for key, value in list(vars(member).items()):
            if id(value) in ledger.replaced and (replacement := _replacement_for(value)):
                ledger.set_attribute(member, key, replacement)


def _answering_while_idle(original: Callable[..., Any], answer: Any) -> Callable[..., Any]:
    is_initialized = state.bound().module.is_initialized

    @functools.wraps(original)
    def function(*args: Any, **kwargs: Any) -> Any:
        return original(*args, **kwargs) if is_initialized() else answer

    return function


def _keep_runtime_idle(module: ModuleType) -> None:
    """Starting fixes the choice of cards, spoils later forks, and fails if every card is hidden."""
    for target, answer in state.bound().idle_answers().items():
        owner_name, _, name = target.partition(":")
        owner = sys.modules.get(owner_name)
        if original := getattr(owner, name, None):
            ledger.set_attribute(owner, name, _answering_while_idle(original, answer))


def _supply_is_available(module: ModuleType) -> None:
    """torch's optimizers call it on any plugin's module, and pytorch_dlprim's has none."""
    if not hasattr(state.bound().module, "is_available"):
        ledger.set_attribute(state.bound().module, "is_available", lambda: True)


def _report_fallback(module: ModuleType) -> None:
    variable = state.bound().fallback_variable
    if variable and os.environ.get(variable, "0") != "0":
        usage.note(variable, emulated("an operator that the device lacks runs on the CPU"))


def _load_when_named(module: ModuleType) -> None:
    """`torch.musa` is there for whoever asks, though its plugin was kept out of torch's import.

    Other machines get no wrapper, since its frame would take the blame for torch's warnings.
    """
    late = {
        name: vendor.plugin
        for name, vendor in discovery.known.items()
        if vendor.visibility and vendor.visibility.read_at_import
        if vendor.plugin not in sys.modules and installed.is_installed(vendor.plugin)
    }

    def load_if_named(
        wrapped: Callable[..., Any], instance: None, args: Args, kwargs: Kwargs
    ) -> Any:
        # The plugin asks too, while it loads.
        if state.backend is None and args[0] in late and late[args[0]] not in sys.modules:
            state.bound()
        return vars(torch)[args[0]] if args[0] in vars(torch) else wrapped(*args, **kwargs)

    if late:
        patcher.apply([Patch("torch:__getattr__", wrap_always(load_if_named))])


PATCHES: list[Record] = [
    Hook("torch", _load_when_named),
    _on_top(
        "torch.serialization:_legacy_load", wrap_unless_native(serialization.refilling_afterwards)
    ),
    _on_top("torch.profiler:profile.__init__", wrap_unless_native(profiler.profile_init)),
    Hook("torch", _refresh_imported_names, only_if=_has_plugin),
    Hook("torch", _supply_is_available, only_if=_has_plugin),
    Hook("torch", _keep_runtime_idle, only_if=_has_plugin),
    Hook("torch", _report_fallback, only_if=lambda backend: bool(backend.fallback_variable)),
]
if torch.distributed.is_available():
    PATCHES += [
        _on_top("torch.distributed:init_process_group", groups.group_maker(is_default=True)),
        _on_top("torch.distributed:new_group", groups.group_maker(is_default=False)),
    ]
