"""The machine's devices as NVML sees them, for pynvml and nvidia-smi. None is a figure unknown.

NVML ignores CUDA_VISIBLE_DEVICES and starts no runtime, so programs ask it which card is free and
only then select one. Whatever this process cannot read without breaking that, another one reads.
"""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import NamedTuple

from .._backends import nominal
from .._backends.base import Backend
from .._backends.visibility import cuda_variable, selection
from .._core import state, views
from . import _host_load

_READER = f"""\
import sys
sys.path[:] = filter(None, sys.path)
from {__name__} import print_all
print_all()
"""
_NOT_FOR_THE_READER = (cuda_variable.NAME, "CUDASHIM_REPORT", "CUDASHIM_REPORT_FILE")
_last: tuple[float, list[Reading]] | None = None  # the other process's answer, and when it came


class Reading(NamedTuple):
    id: str  # as the vendor's visibility variable names it
    name: str
    uuid: str
    capability: tuple[int, int]
    total: int | None  # bytes
    free: int | None
    utilization: int | None  # per cent
    temperature: int | None  # Celsius
    power_draw: int | None  # milliwatts
    clock_rate: int | None  # MHz

    @property
    def used(self) -> int | None:
        return None if self.total is None or self.free is None else self.total - self.free


@state.on_uninstall
def _forget() -> None:
    global _last
    _last = None


def cuda_version() -> str:
    return nominal.CUDA_VERSION


def _sensor(backend: Backend, name: str, index: int) -> int | None:
    with contextlib.suppress(RuntimeError, ImportError):  # some need a library of the vendor's
        if backend.offers(name):
            return int(backend.call(name, index))
    return None


def _read(backend: Backend, index: int, device_id: str) -> Reading:
    with views.briefly_native():
        facts = backend.properties(index)
        free, total = None, facts.get("total_memory")
        if backend.offers("mem_get_info"):
            free, total = backend.mem_get_info(index)
        sensors = ("utilization", "temperature", "power_draw", "clock_rate")
        figures = {name: _sensor(backend, name, index) for name in sensors}
    if backend.uses_host_memory and figures["utilization"] is None:
        figures["utilization"] = _host_load.utilization()
    name = str(facts.get("name", backend.name))
    identity = f"GPU-{nominal.uuid_for(facts.get('uuid'), device_id)}"
    capability = nominal.capability(index)
    return Reading(device_id, name, identity, capability, total, free, **figures)


@contextlib.contextmanager
def _stdout_kept_clean() -> Iterator[None]:
    """Vendors' runtimes print as they start."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def read_here() -> list[Reading]:
    """Every device that this process sees. It starts the backend's runtime."""
    backend = state.bound()
    return [
        _read(backend, index, device_id)
        for index, device_id in enumerate(selection.ids_in_use(backend))
    ]


def read_as_program() -> list[Reading]:
    with _stdout_kept_clean():
        return read_here()


def print_all() -> None:
    print(json.dumps(read_as_program()))


def _read_elsewhere(max_age: float) -> list[Reading]:
    global _last
    if _last is None or time.monotonic() - _last[0] > max_age:
        variables = {k: v for k, v in os.environ.items() if k not in _NOT_FOR_THE_READER}
        if state.backend is not None:
            variables["CUDASHIM_BACKEND"] = state.backend.name
        variables["CUDASHIM_QUIET"] = "1"
        done = subprocess.run([sys.executable, "-c", _READER], env=variables, capture_output=True)
        if done.returncode != 0:
            return read_here()  # a backend that only this process knows, or the error itself
        rows = json.loads(done.stdout.splitlines()[-1])
        readings = [Reading(*row)._replace(capability=tuple(row[3])) for row in rows]
        _last = time.monotonic(), readings
    return _last[1]


def _running() -> Backend | None:
    return state.backend if state.backend is not None and state.backend.started else None


def machine() -> list[Reading]:
    """Every device, hidden or not. Its figures may be old: `refresh` reads them."""
    if _running() and cuda_variable.NAME not in os.environ:
        return read_here()
    return _read_elsewhere(max_age=float("inf"))


def refresh(device: Reading, max_age: float) -> Reading:
    backend = _running()
    if backend and device.id in (ids := selection.ids_in_use(backend)):
        return _read(backend, ids.index(device.id), device.id)
    return next(reading for reading in _read_elsewhere(max_age) if reading.id == device.id)
