"""Join files' outlines into one program: follow its imports and calls, and place its findings."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..._backends.base import Backend
from . import findings, knowledge, reading
from .findings import Finding
from .graph import Graph, Node
from .guards import MAIN, Context, Risk
from .modules import Finder, Located
from .outline import Import, Outline
from .python import join

_MOST_REEXPORTS = 20


class Site(NamedTuple):
    finding: Finding  # its file is an absolute path
    context: Context


class Program:
    def __init__(
        self,
        outlines: dict[str, Outline],
        backend: Backend,
        roots_for: Callable[[str], Sequence[str]],
    ) -> None:
        self.outlines = outlines
        self.backend = backend
        self.roots_for = roots_for  # the import path of a file
        self.finder = Finder()
        self.graph = Graph()
        self.files: dict[str, None] = {}  # those that are linked, in order
        self.extensions = {
            name: path for path, outline in outlines.items() for name in outline.extensions
        }
        self.roots_used: dict[str, str] = {}  # each with a module that was found there
        self._added_imports: dict[str, list[Import]] = {}
        self._definitions: dict[tuple[str, str], Node | None] = {}

    def outline(self, path: str) -> Outline:
        if path not in self.outlines:
            self.outlines[path] = reading.outline(path, self.backend)
        return self.outlines[path]

    def imports_in(self, path: str) -> list[Import]:
        return [*self.outline(path).imports, *self._added_imports.get(path, ())]

    def add_import(self, path: str, each: Import) -> None:
        """Link an import that a linked file makes by name. Outlines are shared, so stay as read."""
        self._added_imports.setdefault(path, []).append(each)
        found = self.locate(each.module, path)
        for target in found.files if found else ():
            self.graph.link(path, each.context, (target, ""))
        self.link(found.files if found else (), follow=True)

    def locate(self, name: str, importer: str) -> Located | None:
        return self.finder.locate(name, importer, self.roots_for(importer))

    def link(self, paths: Sequence[str], follow: bool) -> None:
        """Link these files, and with `follow` whatever they import."""
        pending = [path for path in paths if path not in self.files]
        self.files.update(dict.fromkeys(pending))
        for path in pending:  # it grows
            for each in self.imports_in(path):
                found = None if each.demand else self.locate(join(each.module, each.member), path)
                if found and not each.module.startswith(".") and not each.context.tries:
                    self.roots_used.setdefault(found.root, each.module)
                for target in found.files if found else ():
                    # In a folder, a file's own package does not count as imported by it.
                    if follow or not path.startswith(target.removesuffix("__init__.py")):
                        self.graph.link(path, each.context, (target, ""))
                    if follow and target not in self.files:
                        self.files[target] = None
                        self.roots_for(target)  # what it adds to the path holds for the next import
                        pending.append(target)
        for path in pending:
            for name, called, context in self.outlines[path].references:
                if used := self.definition(path, name):
                    self._link_use(path, context, used, called)

    def _link_use(self, path: str, context: Context, target: Node, called: bool) -> None:
        if not called:
            context = context.at_most(Risk.POSSIBLE)._replace(tries=())
        constructor = (target[0], f"{target[1]}.__init__")
        if constructor[1] in self.outlines[target[0]].scopes:
            self.graph.link(path, context, constructor)
        if target[1] in self.outlines[target[0]].classes:
            # Its methods are called from anywhere, and not under this line's handlers.
            context = context._replace(tries=())
        self.graph.link(path, context, target)

    def definition(self, path: str, name: str, depth: int = 0) -> Node | None:
        """The function or class that a dotted name means in a file."""
        if (path, name) in self._definitions or path not in self.files or depth > _MOST_REEXPORTS:
            return self._definitions.get((path, name))
        self._definitions[path, name] = None  # for modules that import each other
        outline, (first, _, rest) = self.outlines[path], name.partition(".")
        found: Node | None = None
        if name in outline.scopes and depth == 0 and rest:
            found = (path, name)
        elif first in outline.scopes:
            found = (path, first)
        elif first in outline.aliases:
            found = self._imported(path, join(outline.aliases[first], rest), depth)
        else:
            starred = (self._imported(path, join(each, name), depth) for each in outline.starred)
            found = next(filter(None, starred), None)
        self._definitions[path, name] = found
        return found

    def _imported(self, path: str, name: str, depth: int) -> Node | None:
        found = self.locate(name, path)
        if not found or not found.module:
            return None
        # A package often gives a function the name of the module that defines it.
        rest = found.rest or (name.rpartition(".")[2],)
        return self.definition(found.module, ".".join(rest), depth + 1)

    def finish(self, starts: Sequence[Node]) -> None:
        """Any method may be called, and so may a function that no line names."""
        for path in self.files:
            scopes = self.outlines[path].scopes
            unnamed = [each for each in scopes if (path, each) not in self.graph.entered]
            for scope in scopes:
                owner, _, method = scope.rpartition(".")
                if owner and method != "__init__":
                    self.graph.link(path, Context(owner, Risk.POSSIBLE), (path, scope))
            for scope in unnamed:
                if "." not in scope:
                    self._link_use(path, Context(), (path, scope), called=False)
        self.graph.spread(starts)

    def start_everywhere(self) -> None:
        """For a folder: any file may be the program, unless another one imports it."""
        starts = [(path, "") for path in self.files if (path, "") not in self.graph.entered]
        self.finish([*starts, *((path, MAIN) for path in self.files)])

    def extension_imported(self, path: str, each: Import) -> str | None:
        """The name of the repository's own CUDA module that an import asks for."""
        name = join(each.module, each.member)
        if name.startswith("."):
            name = f"{os.path.basename(os.path.dirname(path))}.{name.lstrip('.')}"
        for built in self.extensions:
            tail = built.rpartition(".")[2]
            if f"{name}.".startswith(f"{built}.") or (
                each.module.startswith(".") and tail in name.split(".")[1:]
            ):
                found = self.locate(join(each.module, each.member), path)
                if not found or (found.rest and found.is_package):
                    return built
        return None

    def about_import(self, path: str, each: Import) -> Finding | None:
        name = join(each.module, each.member)
        finding = None if name.startswith(".") else knowledge.about(name, self.backend)
        if self.extensions and (built := self.extension_imported(path, each)):
            what = f"{built} is this repository's CUDA extension"
            finding = findings.cuda_source(0)._replace(what=what, errors=(ImportError,))
            finding = finding._replace(built_by=self.extensions[built])
            if each.member != built.rpartition(".")[2]:
                finding = finding._replace(errors=(ModuleNotFoundError,))
        elif finding is None or self.locate(name, path):
            return None
        elif finding.errors == (AttributeError,):
            whole_module = f"{finding.what.split()[0]}." in f"{each.module}."
            finding = finding._replace(
                errors=(ModuleNotFoundError if whole_module else ImportError,)
            )
        if each.demand and (finding.severity != "blocker" or name.startswith("torch.")):
            return None
        if each.demand:
            what = f"{finding.what}, and this line {each.demand} it"
            finding = finding._replace(what=what, errors=(Exception,))
        return finding._replace(line=each.line, cell=each.cell)

    def sites(self, path: str, builds_cuda: bool) -> Iterator[Site]:
        outline = self.outlines[path]
        placed = list(outline.findings)
        for each in self.imports_in(path):
            if finding := self.about_import(path, each):
                placed.append((finding, each.context))
        for build in outline.builds if builds_cuda else ():
            placed.append(
                (findings.cuda_source(build.line)._replace(cell=build.cell), build.context)
            )
        for finding, context in placed:
            yield Site(finding._replace(file=path), context)

    def risk(self, site: Site) -> Risk:
        return self.graph.risk(site.finding.file, site.context, site.finding.errors)
