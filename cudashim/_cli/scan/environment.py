"""Check a program's imports against what there will be: its own files, stand-ins and packages."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator

from ... import _provided
from ..._core import packages
from ..requirements import Need
from . import dependencies, installed, knowledge, modules
from .findings import Finding
from .guards import Risk
from .modules import Located
from .outline import Import
from .program import Program, Site
from .python import join

_ALL_STAND_INS = set(packages.STAND_INS)
_STAND_INS = os.path.dirname(_provided.__file__)


def _missing_module(each: Import, found: Located) -> bool:
    return len(found.rest) > bool(each.member) and found.is_package


def _missing_member(program: Program, each: Import, found: Located) -> bool:
    if not found.rest or not found.module:
        return bool(found.rest)
    outline, name = program.outline(found.module), found.rest[0]
    if outline.starred or outline.refused or "__getattr__" in outline.scopes:
        return False
    return not any(name in names for names in (outline.scopes, outline.aliases, outline.variables))


def _lacking(program: Program, each: Import, folder: str, what: str, advice: str) -> Finding | None:
    name = join(each.module, each.member)
    found = program.finder.below(folder, name)
    if not _missing_member(program, each, found):
        return None
    error = ModuleNotFoundError if _missing_module(each, found) else ImportError
    return Finding(
        "blocker", f"{what} has no {name}", advice, each.line, each.cell, errors=(error,)
    )


def _problem(program: Program, path: str, each: Import, provided: set[str]) -> Finding | None:
    name = join(each.module, each.member)
    top = name.partition(".")[0]
    if found := program.locate(name, path):
        if not _missing_module(each, found) or program.extension_imported(path, each):
            return None
        what = f"{each.module} is not in the repository"
        advice = "Check for a git submodule, a download or a build step that adds it."
        return Finding("blocker", what, advice, each.line, each.cell, errors=(ModuleNotFoundError,))
    stand_in = packages.stand_in_for_module(name)
    if stand_in and stand_in.name in provided and top in stand_in.modules:
        advice = "Remove the feature that needs it, or install the vendor's port."
        return _lacking(program, each, _STAND_INS, f"the stand-in for {stand_in.name}", advice)
    # `cudashim pip` keeps these as they are, whatever release the repository asks for.
    if top != "torch" and packages.goes_with_torch(top) and (folder := modules.installed_in(top)):
        advice = "Update the code: it was written for another release."
        return _lacking(program, each, folder, f"the installed {top}", advice)
    return None


def _imports(program: Program) -> Iterator[tuple[str, Import]]:
    for path in program.files:
        yield from ((path, each) for each in program.outlines[path].imports if not each.demand)


def failing_imports(program: Program, provided: set[str], has_build: bool) -> Iterator[Site]:
    for path, each in _imports(program):
        if finding := _problem(program, path, each, provided):
            # A build may write files, as it often does with version.py.
            generated = has_build and finding.what.endswith("repository")
            context = each.context.at_most(Risk.UNCLEAR) if generated else each.context
            yield Site(finding._replace(file=path), context)


class Libraries:
    """The ordinary packages that a program imports, as they are installed here."""

    def __init__(self, program: Program, needs: list[Need]) -> None:
        self.program, self.needs = program, needs
        self._here = installed.Packages()
        self._folder_of = functools.cache(modules.installed_in)
        self._is_added = functools.cache(functools.partial(self._here.is_added_by, program.files))
        self._release = functools.cache(lambda top: self._here.release(top, needs))

    def _imports(self) -> Iterator[tuple[str, Import, str]]:
        for path, each in _imports(self.program):
            name = join(each.module, each.member)
            top = name.partition(".")[0]
            if dependencies.is_ordinary(name) and self._folder_of(top):
                if not self.program.locate(name, path):
                    yield path, each, top

    def missing_names(self) -> Iterator[tuple[Site, str | None]]:
        """Each comes with its package, if the requirements would bring another release of that."""
        lacks = functools.cache(self._here.lacks)
        for path, each, top in self._imports():
            name = join(each.module, each.member)
            found = self.program.finder.below(self._folder_of(top) or "", name)
            is_module = _missing_module(each, found)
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
            for finding in filter(None, (own, _problem(self.program, path, inner, _ALL_STAND_INS))):
                if finding.severity != "blocker" or not issubclass(finding.errors[0], ImportError):
                    continue
                if not self._is_added(module.rpartition(".")[2]):
                    file = importer.rpartition("-packages" + os.sep)[2]
                    yield finding._replace(what=f"{finding.what}, and {file} imports it")


def not_installed(program: Program) -> list[str]:
    """The ordinary packages that it surely imports, and that this environment lacks."""
    absent = set()
    for path, each in _imports(program):
        name = join(each.module, each.member)
        if name.startswith(".") or knowledge.is_cuda_only(name) or program.locate(name, path):
            continue
        if program.graph.risk(path, each.context, (ModuleNotFoundError,)) == Risk.CERTAIN:
            if not program.extension_imported(path, each):
                absent.add(name.partition(".")[0])
    return sorted(top for top in absent if not modules.is_installed(top))
