"""What stops a program inside the ordinary packages that it imports, as they are installed here."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator

from ..._catalog import packages
from ..requirements import Need
from . import dependencies, installed, knowledge, modules, retired
from .environment import imports_of, lacks_module, problem
from .findings import Finding
from .outline import Import
from .program import Program, Site
from .python import join

_ALL_STAND_INS = set(packages.STAND_INS)


class Libraries:
    def __init__(self, program: Program, needs: list[Need]) -> None:
        self.program, self.needs = program, needs
        self._here = installed.Packages()
        self._folder_of = functools.cache(modules.installed_in)
        self._is_added = functools.cache(functools.partial(self._here.is_added_by, program.files))
        self._release = functools.cache(lambda top: self._here.release(top, needs))

    def _imports(self) -> Iterator[tuple[str, Import, str]]:
        for path, each in imports_of(self.program):
            name = join(each.module, each.member)
            top = name.partition(".")[0]
            if dependencies.is_ordinary(name) and self._folder_of(top):
                if not self.program.locate(name, path) and not retired.is_served(name):
                    yield path, each, top

    def missing_names(self) -> Iterator[tuple[Site, str | None]]:
        """Each comes with its package, if the requirements would bring another release of that."""
        lacks = functools.cache(self._here.lacks)
        for path, each, top in self._imports():
            name = join(each.module, each.member)
            found = self.program.finder.below(self._folder_of(top) or "", name)
            is_module = lacks_module(each, found)
            if lacks(top, found, is_module) and not self._is_added(found.rest[0]):
                release, is_replaced = self._release(top)
                what = f"the installed {release} has no {each.module if is_module else name}"
                advice = f"Install the release of {top} that the program was written for."
                errors = (ModuleNotFoundError if is_module else ImportError,)
                finding = Finding(
                    "blocker", what, advice, each.line, each.cell, path, errors=errors
                )
                yield Site(finding, each.context), top if is_replaced else None

    def failing_inside(self) -> Iterator[Site]:
        """Their own imports of NVIDIA's packages, and of names that torch no longer has."""
        imported_with = dependencies.Dependencies(self.program.finder).imported_with
        verdicts: dict[str, list[Finding]] = {}
        for path, each, top in self._imports():
            name = join(each.module, each.member)
            if name not in verdicts:
                verdicts[name] = list(self._obstacles(path, each, imported_with(name)))
            if verdicts[name] and not self._release(top)[1]:
                place = {"file": path, "line": each.line, "cell": each.cell}
                yield from (Site(f._replace(**place), each.context) for f in verdicts[name])  # type: ignore[arg-type]

    def _obstacles(
        self, path: str, each: Import, names: dict[tuple[str, str], str]
    ) -> Iterator[Finding]:
        for (module, member), importer in names.items():
            inner = each._replace(module=module, member=member)
            own = self.program.about_import(path, inner)
            if own and not own.remedy and knowledge.is_cuda_only(join(module, member)):
                if modules.is_installed(module.partition(".")[0]):
                    continue  # many of NVIDIA's packages can be imported anywhere
            for finding in filter(None, (own, problem(self.program, path, inner, _ALL_STAND_INS))):
                if finding.severity != "blocker" or not issubclass(finding.errors[0], ImportError):
                    continue
                if not self._is_added(module.rpartition(".")[2]):
                    file = importer.rpartition("-packages" + os.sep)[2]
                    yield finding._replace(what=f"{finding.what}, and {file} imports it")
