"""What an installed package is sure to import from torch, its companions and NVIDIA's packages.

Parsing whole libraries would take minutes, so this reads only the imports that begin a line: no
branch or handler can stand around those.
"""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from ..._catalog import distributions
from . import knowledge, modules
from .modules import Finder
from .python import join

_Name = tuple[str, str]  # a module, and what `from` takes out of it
_LONG_TEXT = re.compile(r"""("{3}|'{3}).*?\1""", re.DOTALL)
_IMPORT = re.compile(r"^(?:from +([\w.]+) +)?import +(\([^)]*|[^\n;]*)", re.MULTILINE)


def is_ordinary(name: str) -> bool:
    top = name.partition(".")[0]
    is_special = distributions.goes_with_torch(top) or knowledge.is_cuda_only(name)
    return bool(top) and top not in sys.stdlib_module_names and not is_special


def _imports_in(path: str) -> Iterator[_Name]:
    try:
        source = Path(path).read_text(encoding="utf-8", errors="replace")
    except OSError:
        return
    for module, listed in _IMPORT.findall(re.sub(r"#.*", "", _LONG_TEXT.sub("", source))):
        for name in re.findall(r"(?:^|[,(])\s*([\w.]+|\*)", listed):
            yield (module, name.strip("*")) if module else (name, "")


class Dependencies:
    def __init__(self, finder: Finder) -> None:
        self._finder = finder
        self._folder_of = functools.cache(modules.installed_in)
        self._read = functools.cache(self._follow)
        self._reached = functools.cache(self._reach)

    def _files(self, name: str, importer: str = "") -> tuple[str, ...]:
        if name.startswith("."):
            found = self._finder.locate(name, importer, ())
        else:
            folder = is_ordinary(name) and self._folder_of(name.partition(".")[0])
            found = self._finder.below(folder, name) if folder else None
        return found.files if found else ()

    def _follow(self, path: str) -> tuple[list[str], list[_Name]]:
        """The files that a file imports, and the names that scan has something to say about."""
        files: list[str] = []
        special = []
        for module, member in _imports_in(path):
            name, top = join(module, member), module.partition(".")[0]
            files += self._files(name, path)
            if top and top not in sys.stdlib_module_names and not is_ordinary(name):
                special.append((module, member))
        return files, special

    def _reach(self, starts: tuple[str, ...]) -> dict[_Name, str]:
        found: dict[_Name, str] = {}
        pending, seen = list(starts), set(starts)
        for path in pending:  # it grows
            files, special = self._read(path)
            found.update((name, path) for name in special if name not in found)
            pending += (file for file in dict.fromkeys(files) if file not in seen)
            seen.update(files)
        return found

    def imported_with(self, name: str) -> dict[_Name, str]:
        """Each such name that importing this one brings in, and the file that asks for it."""
        return self._reached(self._files(name))
