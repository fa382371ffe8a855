"""What to install for the imports that a repository's requirements leave out."""

from __future__ import annotations

import ctypes.util
import shutil
from collections.abc import Iterable

from ..._catalog import imports, packages
from ..requirements import Need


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
