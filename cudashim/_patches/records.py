"""Shorthands for writing records."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from .._core import devices, state
from .._core.registry import DIRECT, Patch, Record, Support, SupportRule, if_offered
from .._core.wrappers import Replace, replace_for_legacy

if TYPE_CHECKING:
    from torch.types import Device

    from .._backends.base import Backend

_Function = TypeVar("_Function", bound=Callable[..., Any])


def once_bound(backend: Backend) -> bool:
    """For `only_if`: on every backend, but not before it is known."""
    return True


class PublicNames:
    """Declares the public names of one module into a PATCHES list."""

    def __init__(self, patches: list[Record], module: str, *aliases: str) -> None:
        self.patches, self.module, self.aliases = patches, module, aliases

    def add(
        self, names: str, replace: Replace | None, support: SupportRule = DIRECT, **more: Any
    ) -> None:
        for name in names.split():
            self.patches.append(
                Patch(
                    f"{self.module}:{name}", replace, support, self.aliases, optional=True, **more
                )
            )

    def function(
        self, support: SupportRule = DIRECT, **more: Any
    ) -> Callable[[_Function], _Function]:
        """Legacy callers get the decorated function in place of the one with its name."""

        def declare(function: _Function) -> _Function:
            self.add(function.__name__, replace_for_legacy(function), support, **more)
            return function

        return declare

    def forward(
        self, names: str, otherwise: Support, per_device: bool = False, default: Any = None
    ) -> None:
        """The backend's function of the same name, or where it has none, `default`."""
        for name in names.split():
            self.add(
                name,
                replace_for_legacy(_forwarder(name, per_device, default)),
                if_offered(name, otherwise),
            )


def _forwarder(name: str, per_device: bool, default: Any) -> Callable[..., Any]:
    def for_device(device: Device = None) -> Any:
        backend = state.bound()
        if backend.offers(name):
            return backend.call(name, devices.existing_index(device))
        return default

    def as_given(*args: Any, **kwargs: Any) -> Any:
        backend = state.bound()
        # By position, since vendors rename parameters.
        if backend.offers(name):
            return getattr(backend.module, name)(*args, *kwargs.values())
        return default

    return for_device if per_device else as_given
