"""Check a program's imports against what there will be: its own files, stand-ins and packages."""

from __future__ import annotations

import os
from collections.abc import Iterator

from ... import _provided
from ..._catalog import distributions, imports, packages
from . import knowledge, modules, retired
from .findings import Finding
from .guards import Risk
from .modules import Located
from .outline import Import
from .program import Program, Site
from .python import join

_STAND_INS = os.path.dirname(_provided.__file__)


def lacks_module(each: Import, found: Located) -> bool:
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
    error = ModuleNotFoundError if lacks_module(each, found) else ImportError
    return Finding(
        "blocker", f"{what} has no {name}", advice, each.line, each.cell, errors=(error,)
    )


def problem(program: Program, path: str, each: Import, provided: set[str]) -> Finding | None:
    name = join(each.module, each.member)
    top = name.partition(".")[0]
    if found := program.locate(name, path):
        if not lacks_module(each, found) or program.extension_imported(path, each):
            return None
        what = f"{each.module} is not in the repository"
        advice = "Check for a git submodule, a download or a build step that adds it."
        return Finding("blocker", what, advice, each.line, each.cell, errors=(ModuleNotFoundError,))
    stand_in = packages.stand_in_for_module(name)
    if stand_in and stand_in.name in provided and top in stand_in.modules:
        advice = "Remove the feature that needs it, or install the vendor's port."
        return _lacking(program, each, _STAND_INS, f"the stand-in for {stand_in.name}", advice)
    if retired.about(name) or retired.is_served(name):
        return None
    # `cudashim pip` keeps these as they are, whatever release the repository asks for.
    if (
        top != "torch"
        and distributions.goes_with_torch(top)
        and (folder := modules.installed_in(top))
    ):
        advice = "Update the code: it was written for another release."
        return _lacking(program, each, folder, f"the installed {top}", advice)
    return None


def imports_of(program: Program) -> Iterator[tuple[str, Import]]:
    for path in program.files:
        yield from ((path, each) for each in program.outlines[path].imports if not each.demand)


def failing_imports(program: Program, provided: set[str], has_build: bool) -> Iterator[Site]:
    for path, each in imports_of(program):
        if finding := problem(program, path, each, provided):
            # A build may write files, as it often does with version.py.
            generated = has_build and finding.what.endswith("repository")
            context = each.context.at_most(Risk.UNCLEAR) if generated else each.context
            yield Site(finding._replace(file=path), context)


def not_installed(program: Program, least: Risk = Risk.CERTAIN) -> list[str]:
    """The ordinary packages that it surely imports, and that this environment lacks.

    With a lower risk, also those in code that it may reach, unless a branch stands around them.
    """
    absent = set()
    for path, each in imports_of(program):
        name = join(each.module, each.member)
        if name.startswith(".") or knowledge.is_cuda_only(name) or program.locate(name, path):
            continue
        risk = program.graph.risk(path, each.context, (ModuleNotFoundError,))
        if risk >= least and each.context.risk == Risk.CERTAIN:
            if not program.extension_imported(path, each):
                absent.add(name.partition(".")[0])
                absent.update(top for of, top in imports.BEHIND_TORCH.items() if of in name)
    return sorted(top for top in absent if not modules.is_installed(top))
