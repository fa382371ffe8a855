"""Find the file that an import names, as Python would, but without importing anything."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Sequence
from typing import NamedTuple

from . import knowledge

_COMPILED = (".so", ".pyd", ".pyx", ".pyc")


class Located(NamedTuple):
    files: tuple[str, ...]  # what importing it runs: the packages' __init__.py, then the module
    module: str  # the last one that was found: its file, or "" if it has no source
    rest: tuple[str, ...]  # the parts of the name after that
    is_package: bool
    root: str  # the folder that it was found from


class Finder:
    def __init__(self) -> None:
        self._listings: dict[str, frozenset[str]] = {}
        self._found: dict[tuple[str, str], Located] = {}

    def names_in(self, folder: str) -> frozenset[str]:
        if folder not in self._listings:
            try:
                names = os.listdir(folder)
            except (OSError, ValueError):
                names = []
            built = (f"{name.partition('.')[0]}.so" for name in names if name.endswith(_COMPILED))
            self._listings[folder] = frozenset((*names, *built))
        return self._listings[folder]

    def is_package(self, folder: str) -> bool:
        return "__init__.py" in self.names_in(folder)

    def below(self, root: str, name: str) -> Located:
        """As much of a dotted name as there is under a folder."""
        if (root, name) not in self._found:
            self._found[root, name] = self._descend(root, name.split(".") if name else [])
        return self._found[root, name]

    def _descend(self, root: str, parts: list[str]) -> Located:
        files: list[str] = []
        folder, module = root, ""
        for depth, part in enumerate(parts):
            names, inner = self.names_in(folder), os.path.join(folder, part)
            if part in names and self.is_package(inner):
                module = os.path.join(inner, "__init__.py")
                files.append(module)
            elif f"{part}.py" in names:
                module = f"{inner}.py"
                return Located((*files, module), module, tuple(parts[depth + 1 :]), False, root)
            elif f"{part}.so" in names:
                return Located(tuple(files), "", (), False, root)
            elif part in names and os.path.isdir(inner):
                module = ""
            else:
                return Located(tuple(files), module, tuple(parts[depth:]), True, root)
            folder = inner
        return Located(tuple(files), module, (), True, root)

    def locate(self, name: str, importer: str, roots: Sequence[str]) -> Located | None:
        """None if the name is not the repository's own."""
        if name.startswith("."):
            folder, inner = importer, name.lstrip(".")
            for _ in range(len(name) - len(inner)):
                folder = os.path.dirname(folder)
            if not self.is_package(folder):
                return self.below(folder, inner)
            parent, package = os.path.split(folder)
            return self.below(parent, f"{package}.{inner}".rstrip("."))
        top = name.partition(".")[0]
        if top in sys.builtin_module_names:
            return None
        partial = None
        for root in roots:
            found = self.below(root, name)
            if len(found.rest) <= name.count("."):
                if found.files or not found.is_package:
                    return found
                partial = partial or found
        # A folder with no __init__.py gives way to an installed package of its name.
        published = knowledge.is_cuda_only(name) or is_installed(top)
        return None if published else partial


def installed_in(top: str) -> str | None:
    """The folder of this environment's that holds a package. Looking runs none of its code."""
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return None
    if spec is None or (spec.origin is None and top not in ("google", "nvidia", "ruamel")):
        return None
    folders = list(spec.submodule_search_locations or [spec.origin or ""])
    return os.path.dirname(folders[0])


def is_installed(top: str) -> bool:
    return top in sys.stdlib_module_names or installed_in(top) is not None
