"""The settings. A keyword, its flag and its CUDASHIM_* variable share one name."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import NamedTuple

_OTHER_VARIABLES = ("CUDASHIM_CACHE_DIR",)


class Settings(NamedTuple):
    backend: str | None = None
    strict: bool = False
    quiet: bool = False
    report: bool = False
    report_file: str | None = None
    native: tuple[str, ...] = ()
    helpers: tuple[str, ...] = ()
    capability: tuple[int, int] | None = None
    devices: int | None = None
    device_memory: int | None = None
    provide: tuple[str, ...] = ()  # each NAME or NAME==VERSION
    float64: str | None = None  # on a device without it: exact (as None) or narrow
    retired: bool = True


def variable_for(name: str) -> str:
    return f"CUDASHIM_{name.upper()}"


def as_variables(settings: Settings) -> dict[str, str]:
    """The variables that give a child process the same settings."""
    variables = {}
    for name, value in settings._asdict().items():
        variable = variable_for(name)
        if isinstance(value, bool):
            # A switch at its default must still outvote the variable.
            if value != Settings._field_defaults[name] or os.environ.get(variable):
                variables[variable] = str(int(value))
        elif value:
            parts = value if isinstance(value, tuple) else [value]
            variables[variable] = ",".join(map(str, parts))
    return variables


def unknown_variables() -> Iterator[str]:
    """A message for each CUDASHIM_* variable that nothing reads."""
    known = [*map(variable_for, Settings._fields), *_OTHER_VARIABLES]
    for variable in sorted(os.environ):
        if variable.startswith("CUDASHIM_") and variable not in known:
            import difflib

            nearest = difflib.get_close_matches(variable.upper(), known, n=1, cutoff=0)[0]
            yield f"{variable!r} is not a setting, and is ignored. Did you mean {nearest}?"
