"""From what the user would type to the Python files that it starts, and their import path."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from typing import NamedTuple

from ..._backends.base import Backend
from . import files, late_imports, modules, project, reading
from .findings import Finding
from .graph import Node
from .guards import MAIN, Context, Risk
from .outline import Outline, Use
from .program import Program, Site
from .shell import HERE

START: Node = ("", "")  # the command itself
MOST_FILES = 5000  # in the rest of the repository; a larger one is only read along the path
_TOOLS = (
    "pip",
    "venv",
    "compileall",
    "ensurepip",
    "zipfile",
    "json.tool",
    "torch.utils.collect_env",
)


class Target(NamedTuple):
    path: str  # absolute: a file, or the folder that a module is run from
    module: str | None
    arguments: Sequence[str]

    @property
    def kind(self) -> str:
        return "module" if self.module else files.kind_of(self.path)


class NotFound(Exception):
    """The module to run is not in the repository."""


class Launch:
    """A program, linked from one command."""

    def __init__(self, target: Target, backend: Backend, known: dict[str, Outline]) -> None:
        """`known` has the files that have been read already, and gains the others."""
        self.target = target
        folder = target.path if target.module else os.path.dirname(target.path)
        self.root = project.root_of(folder)
        self.project = project.Project(folder, self.root)
        self.folder = self._folder_to_run_in(folder)
        self.search_path: list[str] = []  # as python and the program set it
        homes = dict.fromkeys(filter(None, (self.project.package, self.root, self.folder)))
        self.if_installed = [each for home in homes for each in (home, os.path.join(home, "src"))]
        self.lost: list[Site] = []  # the commands that could not be followed
        self.starts_python = False
        self.runs_console_script = False
        self._read_for_path: set[str] = set()

        self.repository = self._repository_files()
        known.update(reading.outline_all([p for p in self.repository if p not in known], backend))
        self.program = Program(known, backend, self._roots)
        if target.module and not self._start_module("", Context(), target.module):
            raise NotFound
        if not target.module:
            self._start_file("", Context(), target.path)
        if target.kind == "shell":  # it may well run one of its arguments
            for argument in target.arguments:
                if argument.endswith((".py", ".sh")) and (path := self._find(argument, "")):
                    self._start_file("", Context(risk=Risk.POSSIBLE), path)
        late_imports.link(self.program)
        self.program.finish([START])

    @functools.cached_property
    def off_path(self) -> list[str]:
        """The folders that imports were found in, although nothing puts them on the path."""
        return [
            root
            for root, name in self.program.roots_used.items()
            if root in self.if_installed and root not in self.search_path
            if modules.installed_in(name.partition(".")[0]) != root or root == os.getcwd()
        ]

    @property
    def installs_package(self) -> bool:
        """Whether the printed commands install the repository itself."""
        wanted = self.off_path or self.project.uses_package() or self.runs_console_script
        return bool(self.project.package and wanted)

    def _folder_to_run_in(self, folder: str) -> str:
        here = os.getcwd()
        if self.target.module:
            return folder
        if self.target.arguments or files.is_inside(here, self.root):
            return here
        return folder if self.target.kind == "notebook" else self.root

    def _repository_files(self) -> list[str]:
        if files.is_inside(os.path.expanduser("~"), self.root):
            return []
        paths = [
            path for _, path in zip(range(MOST_FILES + 1), files.find(self.root), strict=False)
        ]
        return paths if len(paths) <= MOST_FILES else []

    def _roots(self, path: str) -> list[str]:
        if path not in self._read_for_path and path:
            self._read_for_path.add(path)
            if additions := self.program.outline(path).path_additions:
                # What is added is usually computed from __file__, and lies around it.
                bases = [*project.up_to(os.path.dirname(path), self.root), self.folder]
                joined = (os.path.join(base, each) for each in additions for base in bases)
                added = filter(os.path.isdir, map(os.path.normpath, joined))
                self.search_path = list(dict.fromkeys([*self.search_path, *added]))
        return [*self.search_path, *self.if_installed]

    def _start_module(self, caller: str, context: Context, module: str, function: str = "") -> bool:
        roots = [self.folder, *self.if_installed]
        found = self.program.finder.locate(module, "", roots)
        if found and found.is_package and not (found.rest or function):
            found = self.program.finder.locate(f"{module}.__main__", "", roots)
        if not found or found.rest or not found.module:
            return False
        self.search_path += [self.folder] if self.folder not in self.search_path else []
        self.program.roots_used.setdefault(found.root, module)
        self.starts_python = True
        self.program.link(found.files, follow=True)
        for path in found.files:
            self.program.graph.link(caller, context, (path, ""))
        started = self.program.definition(found.module, function) or (found.module, MAIN)
        self.program.graph.link(caller, context, started)
        return True

    def _start_file(self, caller: str, context: Context, path: str) -> None:
        is_new, kind = path not in self.program.files, files.kind_of(path)
        if kind != "shell":
            self.starts_python = True
            self.search_path.insert(0, os.path.dirname(os.path.realpath(path)))
        self.program.link([path], follow=True)
        for scope in ("", MAIN):
            self.program.graph.link(caller, context, (path, scope))
        if is_new and len(self.program.files) < MOST_FILES:
            outline = self.program.outline(path)
            for launch in outline.launches:
                self._follow(path, launch)
            for command in outline.commands:
                if script := self.project.scripts.get(command.name):
                    self.runs_console_script = True
                    self._start_module(path, command.context, *script.partition(":")[::2])

    def _follow(self, script: str, launch: Use) -> None:
        module = launch.name.removeprefix("-m ")
        if module == launch.name:
            if path := self._find(launch.name, script):
                return self._start_file(script, launch.context, path)
        elif module in _TOOLS or self._start_module(script, launch.context, module):
            return None
        name = launch.name.replace(HERE, ".")
        what = f"runs {'inline Python' if name == '-c' else name}, which scan cannot follow"
        finding = Finding("blocker", what, "Scan that program by itself.", launch.line, launch.cell)
        self.lost.append(Site(finding._replace(file=script), Context(risk=Risk.UNCLEAR)))
        return None

    def _find(self, name: str, script: str) -> str | None:
        own = os.path.dirname(script)
        for folder in (self.folder, self.root, own):
            path = os.path.normpath(os.path.join(folder, name.replace(HERE, own)))
            if os.path.isfile(path):
                if script == self.target.path and not self.starts_python:
                    self.folder = folder  # the script has to be run from where its paths work
                return path
        return None
