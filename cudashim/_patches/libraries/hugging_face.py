"""What Hugging Face's libraries have in common. Each has a file of its own beside this one.

A library that supports the backend sees the truth and takes its own tested path, so devices are
converted where they cross: on the way in, and when legacy code reads them back. Any other library
is legacy code itself.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

import torch

from ..._backends import discovery
from ..._catalog import packages
from ..._core import devices, state, views
from ..._core.errors import BackendError
from ..._core.registry import Hook, Patch, Record
from ..._core.wrappers import (
    Args,
    Kwargs,
    Replace,
    parameter_of,
    shown_property,
    wrap_unless_native,
)

if TYPE_CHECKING:
    from torch.types import Device

    from ..._backends.base import Backend

# The versions that these records are written for. Outside them, a library gets none.
_VERSIONS = {package.module: package.versions for package in packages.TABLE if package.versions}
_DEVICE_PARAMETERS = ("device", "device_map", "execution_device", "map_location", "onload_device")


def _real(value: object) -> Any:
    if isinstance(value, dict):
        return {key: _real(item) for key, item in value.items()}
    if not isinstance(value, (str, torch.device)):
        return value  # the libraries read an integer as their own accelerator
    real = devices.rename(value)
    return str(real) if isinstance(value, str) else real


def _take_devices(wrapped: Callable[..., Any], instance: object, args: Args, kwargs: Kwargs) -> Any:
    positions = {parameter_of(wrapped, name)[0] for name in _DEVICE_PARAMETERS} if args else set()
    if wrapped.__name__ == "to":
        positions.add(0)
    args = tuple(_real(value) if n in positions else value for n, value in enumerate(args))
    return wrapped(
        *args,
        **{
            key: _real(value) if key in _DEVICE_PARAMETERS else value
            for key, value in kwargs.items()
        },
    )


def _shown(device: Device) -> Any:
    return devices.show(device) if isinstance(device, torch.device) else device


def _choose_view(module: ModuleType) -> None:
    """A library's view depends on the backend, and must not change during its first call."""
    if state.backend is None and any(
        backend.plugin for backend in discovery.possible(state.settings.backend)
    ):
        with contextlib.suppress(BackendError):  # raised again at the first CUDA use
            state.bound()


def record(
    target: str, replace: Replace, *aliases: str, when: Callable[[Backend], bool] | None
) -> Patch:
    """A patch for the versions of a library that the table of packages names."""
    since, before = _VERSIONS[target.partition(".")[0]]
    return Patch(
        target, replace, aliases=aliases, since=since, before=before, only_if=when, optional=True
    )


def at_boundary(target: str, replace: Replace, *aliases: str) -> Patch:
    """For where the library sees the truth, and that differs from what the program sees."""

    def crosses(backend: Backend) -> bool:
        differs = devices.show_type(backend.device_type) == "cuda"
        return differs and not views.module_is_legacy(target.partition(".")[0])

    return record(target, replace, *aliases, when=crosses)


def shows_device(target: str) -> Patch:
    return at_boundary(target, shown_property(_shown))


def takes_devices(target: str, *aliases: str) -> Patch:
    return at_boundary(target, wrap_unless_native(_take_devices), *aliases)


PATCHES: list[Record] = [Hook(package, _choose_view) for package in _VERSIONS]
