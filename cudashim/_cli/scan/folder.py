"""The findings in a folder or one file, when it is not known what will be run."""

from __future__ import annotations

import functools
import os
from collections.abc import Container, Sequence

from ..._backends.base import Backend
from . import files, project
from .findings import Finding
from .guards import Risk, fate
from .modules import Finder
from .outline import Outline
from .program import Program, Site


def scan(
    outlines: dict[str, Outline], root: str, backend: Backend, leave_out: Container[str] = ()
) -> list[Finding]:
    """In the order of the files."""
    top, finder = project.root_of(root), Finder()

    @functools.cache
    def roots(folder: str) -> Sequence[str]:
        enclosing = [each for each in project.up_to(folder, top) if not finder.is_package(each)]
        return [*enclosing, top, os.path.join(top, "src")]

    program = Program(outlines, backend, lambda path: roots(os.path.dirname(path)))
    builds_cuda = any(outline.cuda_sources for outline in outlines.values())
    sites = {path: list(program.sites(path, builds_cuda)) for path in outlines}
    wanted = [path for path in outlines if path not in leave_out]
    if any(site.finding.severity == "blocker" for path in wanted for site in sites[path]):
        # A test that calls a kernel directly does not take the program's fallback away.
        linked = (path for path in outlines if not _is_test(os.path.relpath(path, root)))
        program.link(list(linked), follow=False)
        program.start_everywhere()
    rated = {path: [(each.finding, _risk(program, each)) for each in sites[path]] for path in sites}
    kernels = _risk_of_kernels(rated)
    found = []
    for path in wanted:
        in_file = rated[path]
        if path.lower().endswith(".cu") or outlines[path].extensions:
            in_file = [(each, _if_built(each, risk, kernels)) for each, risk in in_file]
        shown = {each.at(risk)._replace(remedy="") for each, risk in _honest(in_file)}
        found += sorted(shown, key=Finding.place)
    return found


def _is_test(name: str) -> bool:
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
