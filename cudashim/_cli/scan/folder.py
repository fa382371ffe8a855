"""The findings in a folder or one file, when it is not known what will be run."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from typing import NamedTuple

from ..._backends.base import Backend
from . import files, project
from .findings import Finding
from .guards import Risk, fate
from .modules import Finder
from .outline import Outline
from .program import Program, Site


class Survey(NamedTuple):
    findings: list[Finding]  # in the order of the files
    imported: set[str]  # the files that another imports


def scan(outlines: dict[str, Outline], root: str, backend: Backend) -> Survey:
    top, finder = project.root_of(root), Finder()
    age = project.Project(root, top).age()

    @functools.cache
    def roots(folder: str) -> Sequence[str]:
        enclosing = [each for each in project.up_to(folder, top) if not finder.is_package(each)]
        return [*enclosing, top, os.path.join(top, "src")]

    program = Program(outlines, backend, lambda path: roots(os.path.dirname(path)))
    builds_cuda = any(outline.cuda_sources for outline in outlines.values())
    sites = {
        path: [site for site in program.sites(path, builds_cuda) if age.concerns(site.finding)]
        for path in outlines
    }
    # A test that calls a kernel directly does not take the program's fallback away.
    program.link([p for p in outlines if not is_test(os.path.relpath(p, root))], follow=False)
    imported = {path for path, scope in program.graph.entered if not scope}
    if any(site.finding.severity == "blocker" for each in sites.values() for site in each):
        program.start_everywhere()
    rated = {path: [(each.finding, _risk(program, each)) for each in sites[path]] for path in sites}
    kernels = _risk_of_kernels(rated)
    found = []
    for path in list(rated):
        in_file = rated[path]
        if path.lower().endswith(".cu") or outlines[path].extensions:
            in_file = [(each, _if_built(each, risk, kernels)) for each, risk in in_file]
        shown = {each.at(risk)._replace(errors=(), built_by="") for each, risk in _honest(in_file)}
        found += sorted(shown, key=Finding.place)
    return Survey(found, imported)


def is_test(name: str) -> bool:
    return bool({"test", "tests"}.intersection(name.split(os.sep)))


def _risk(program: Program, site: Site) -> Risk:
    """Code that nothing leads to, such as files that import each other, is judged by itself."""
    alone = min(site.context.risk, *(fate(e, site.context.tries)[0] for e in site.finding.errors))
    return program.risk(site) or alone


def _risk_of_kernels(rated: dict[str, list[tuple[Finding, Risk]]]) -> Risk:
    """CUDA sources matter as much as the lines that load what is built from them."""
    risks = [
        risk
        for path, in_file in rated.items()
        for finding, risk in in_file
        if finding.remedy == "nvcc" and files.kind_of(path) != "cuda"
    ]
    return max(risks, default=Risk.CERTAIN)


def _if_built(finding: Finding, risk: Risk, kernels: Risk) -> Risk:
    return min(risk, kernels) if finding.remedy == "nvcc" else risk


def _honest(in_file: list[tuple[Finding, Risk]]) -> list[tuple[Finding, Risk]]:
    """No fallback is promised for a package that another line of the file cannot do without."""
    needed = {each.what.partition(", and")[0] for each, risk in in_file if risk > Risk.HANDLED}
    return [
        (each, max(risk, Risk.UNCLEAR) if each.what in needed else risk) for each, risk in in_file
    ]
