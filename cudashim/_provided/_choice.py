"""Which stand-ins are on: those that were asked for, unless the real thing works."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from typing import NamedTuple

from .._backends import cuda
from .._catalog.packages import STAND_INS, StandIn
from .._core import state, usage
from .._core.registry import emulated
from . import _real

# Beside a distribution that `cudashim pip` installed: a file in here, which holds NAME==VERSION.
MARKERS = "cudashim-provides"
HOME = os.path.dirname(__file__)


class Status(NamedTuple):
    name: str
    version: str | None
    provided: bool
    route: str  # how it does its work, or why it is not provided


def installed_by_pip() -> dict[str, str]:
    """The distributions that `cudashim pip` installed, with the NAME==VERSION of each."""
    found: dict[str, str] = {}
    for entry in sys.path:
        with contextlib.suppress(OSError, TypeError):
            for marker in sorted(os.listdir(os.path.join(entry, MARKERS))):
                with open(os.path.join(entry, MARKERS, marker), encoding="utf-8") as file:
                    found.setdefault(marker, file.read().strip())
    return found


@functools.cache
def asked() -> dict[str, str | None]:
    """Each stand-in that the user opted in to, with the version to claim."""
    versions: dict[str, str | None] = {}
    for item in (*installed_by_pip().values(), *state.settings.provide):
        name, _, version = item.partition("==")
        if name in STAND_INS:
            versions[name] = version or versions.get(name) or STAND_INS[name].version
    return versions


state.on_reset(asked.cache_clear)


def on_nvidia() -> bool:
    name = state.backend.name if state.backend else state.settings.backend
    if name is None:
        return not state.patched and cuda.gpu_present()
    return name == "cuda"


def _why_not(stand_in: StandIn) -> str | None:
    if not state.installed or stand_in.name not in asked():
        return f"not asked for; pass --provide {stand_in.name}"
    if on_nvidia():
        return "CUDA is left as it is"
    if _real.works(stand_in):
        return "the real one is installed, and is used"
    return None


def is_provided(name: str) -> bool:
    return _why_not(STAND_INS[name]) is None


def version_of(name: str) -> str:
    """The version that a stand-in claims: the user's, else that of the release it follows."""
    return asked().get(name) or STAND_INS[name].version or ""


def overview() -> list[Status]:
    """Every stand-in, whether it is on, and by which route or why not. Imports none of them."""
    statuses = []
    for name, stand_in in STAND_INS.items():
        obstacle = _why_not(stand_in)
        route = obstacle or stand_in.route
        statuses.append(Status(name, version_of(name) or None, obstacle is None, route))
    return statuses


def record_use(stand_in: StandIn) -> None:
    label = f"{stand_in.name} {version_of(stand_in.name)}".strip()
    usage.note(usage.PROVIDED + label, emulated(stand_in.route))
