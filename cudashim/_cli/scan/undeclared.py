"""What to install for the imports that a repository's requirements leave out."""

from __future__ import annotations

import contextlib
import ctypes.util
import os
import shutil
from collections.abc import Iterable, Iterator

from ..._catalog import imports, packages
from .. import documented_pins
from ..requirements import Need
from . import files


def distributions_for(not_installed: Iterable[str], declared: Iterable[Need]) -> list[str]:
    """The distributions of those imports that are well known, and that no requirement names."""
    named = {need.name for need in declared}
    wanted = []
    for module in not_installed:
        name = imports.DISTRIBUTIONS.get(module)
        if name and named.isdisjoint((packages.canonical(name), *imports.RIVALS.get(module, ()))):
            wanted.append(name)
        # mpi4py only wraps an MPI library, of which its makers publish one for pip.
        if module == "mpi4py" and not (shutil.which("mpiexec") or ctypes.util.find_library("mpi")):
            wanted.append("mpich")
    return sorted(set(wanted))


def _guides(root: str) -> Iterator[str]:
    for folder in (root, os.path.join(root, "docs")):
        names = os.listdir(folder) if os.access(folder + os.sep, os.R_OK) else []
        for name in filter(documented_pins.GUIDE.fullmatch, names):
            with contextlib.suppress(files.Refused):
                yield files.read(os.path.join(folder, name), "declared")


def as_documented(names: list[str], root: str) -> list[str]:
    """Those distributions, each with the version that the repository's guides ask for, if any."""
    pins = documented_pins.in_guides(_guides(root)) if names else {}
    return [name + pins.get(packages.canonical(name), "") for name in names]
