"""Where a repository begins, and how what it needs is installed."""

from __future__ import annotations

import os
from collections.abc import Iterator

from ..requirements import Line, Need
from . import declared, files
from .declared import Declared
from .meanings import Age

_BUILD_FILES = ("pyproject.toml", "setup.py")
_MOST_INCLUDES = 100


def up_to(folder: str, top: str) -> Iterator[str]:
    """A folder and those that enclose it."""
    yield folder
    while folder != top and os.path.dirname(folder) != folder:
        folder = os.path.dirname(folder)
        yield folder


def _declaring(folder: str) -> list[str]:
    paths = []
    for inner in (folder, os.path.join(folder, "requirements")):
        names = sorted(os.listdir(inner)) if os.access(inner + os.sep, os.R_OK) else []
        paths += [os.path.join(inner, name) for name in names if not name.startswith("._")]
    return [
        path
        for path in paths
        if path.endswith((".txt", ".toml", ".yml", ".yaml", ".py")) and os.path.isfile(path)
        if files.kind_of(path) == "declared" or os.path.basename(path) == "setup.py"
    ]


def root_of(folder: str) -> str:
    """The nearest checkout or project that holds a folder. Never the home folder, nor above it."""
    home = os.path.expanduser("~")
    enclosing = [each for each in up_to(folder, "") if not files.is_inside(home, each)]
    for marks in ((".git",), _BUILD_FILES, ("requirements.txt", "environment.yml")):
        for each in enclosing:
            if any(os.path.exists(os.path.join(each, mark)) for mark in marks):
                return each
    while os.path.isfile(os.path.join(folder, "__init__.py")) and folder in enclosing:
        folder = os.path.dirname(folder)
    return folder


class Project:
    """The declarations that are nearest to an entry point."""

    def __init__(self, folder: str, root: str) -> None:
        self.root = root
        self.declarations: dict[str, Declared] = {}
        nearest = next(filter(None, map(_declaring, up_to(folder, root))), [])
        builds = (os.path.join(each, name) for each in up_to(folder, root) for name in _BUILD_FILES)
        for path in dict.fromkeys([*nearest, *filter(os.path.isfile, builds)]):
            self.declarations[path] = _read(path)
        installable = (path for path, each in self.declarations.items() if each.installable)
        self.package: str | None = next(map(os.path.dirname, installable), None)
        self.scripts = dict(pair for each in self.declarations.values() for pair in each.scripts)
        self.lists = [path for path in self.declarations if path.lower().endswith(".txt")]
        self.conda_files = [path for path in self.declarations if path.endswith((".yml", ".yaml"))]
        self.main_list = _main(self.lists, "requirements.txt")

    def uses_package(self) -> bool:
        """Whether the package's own dependencies are all that there is to go by."""
        builds = (each for each in self.declarations.values() if each.installable)
        return not self.main_list and any(each.lines for each in builds)

    def conda_file(self) -> str | None:
        if self.main_list:
            return None
        return _main(self.conda_files, "environment.yml", "environment.yaml", "conda.yaml")

    def files_installed(self, with_package: bool) -> list[str]:
        paths = [path for path in (self.main_list, self.conda_file()) if path]
        for path in paths:  # it grows
            for line in _read(path).lines if len(paths) < _MOST_INCLUDES else ():
                if line.option in ("-r", "--requirement") and "://" not in (line.value or ""):
                    included = os.path.join(os.path.dirname(path), line.value or "")
                    paths += {os.path.normpath(included)}.difference(paths)
        builds = (path for path, each in self.declarations.items() if each.installable)
        return [*paths, *(builds if with_package else ())]

    def needs(self, with_package: bool) -> list[Need]:
        lines = (line for path in self.files_installed(with_package) for line in _read(path).lines)
        return [line.need for line in lines if line.need and line.text]

    def lines_in(self, paths: list[str]) -> list[tuple[str, Line]]:
        return [(path, line) for path in paths for line in _read(path).lines]

    def age(self) -> Age:
        lines = self.lines_in([*self.files_installed(True), *self.conda_files])
        return Age(self.root, (line.need for _, line in lines if line.need))


def _read(path: str) -> Declared:
    try:
        return declared.read(path)
    except (files.Refused, MemoryError):
        return Declared([])  # reported with the file's findings


def _main(paths: list[str], *usual: str) -> str | None:
    """The file with the usual name, else the only one that is not for development."""
    by_name = {os.path.basename(path).lower(): path for path in reversed(paths)}
    extra = ("dev", "test", "doc", "lint")
    others = [path for name, path in by_name.items() if not any(word in name for word in extra)]
    only = others[0] if len(others) == 1 else None
    return next((by_name[name] for name in usual if name in by_name), only)
