"""Check that what was installed imports, in a child that runs under the shim as a program would."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ..._catalog import distributions, packages
from ..._core import state
from . import importer

_SECONDS = 600
# As a script, with neither its own folder nor the current one on the path.
_START = "import sys; sys.path[:] = filter(None, sys.path); import runpy; "
_START += "runpy.run_path(sys.argv.pop(1), run_name='__main__')"


class Failure(NamedTuple):
    name: str  # the requirement
    error: str
    missing: str | None = None  # a module that was not found
    user: str | None = None  # the distribution whose module failed
    provider: str | None = None  # the one that it was using, if another


def _first_failure(names: list[str], folder: Path, provide: Iterable[str]) -> Failure | None:
    results = folder / "imports.jsonl"
    results.write_text("")
    wanted = json.dumps({name: distributions.TELLING_MODULES.get(name) for name in names})
    environment = {**os.environ, "CUDASHIM_STRICT": "0", "MPLBACKEND": "Agg"}
    environment["CUDASHIM_PROVIDE"] = ",".join((*state.settings.provide, *provide))
    try:
        done = subprocess.run(
            [sys.executable, "-c", _START, importer.__file__, str(results), wanted],
            env=environment,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_SECONDS,
        )
        ending = f"Python ended with status {done.returncode}"
    except subprocess.TimeoutExpired:
        ending = f"it took over {_SECONDS} s"
    lines = results.read_text("utf-8").splitlines()
    last = json.loads(lines[-1]) if lines else {"name": names[0]}
    for role in ("user", "provider"):
        if last.get(role):
            last[role] = packages.canonical(last[role])
    return Failure(**{"error": ending, **last}) if last else None


def failures(names: Iterable[str], folder: Path, stand_ins: dict[str, str]) -> list[Failure]:
    """`stand_ins` gains each that an import needs, with the requirement that first needed it."""
    found = []
    pending = list(names)
    while pending and (failure := _first_failure(pending, folder, stand_ins)):
        pending = pending[pending.index(failure.name) :]
        stand_in = packages.stand_in_for_module(failure.missing or "")
        if stand_in and stand_in.modules and stand_in.name not in stand_ins:
            stand_ins[stand_in.name] = failure.name
        else:
            found.append(failure)
            del pending[0]
    return found
