"""One answer for one command: whether it runs, what it needs, and what is in its way."""

from __future__ import annotations

import os
import re
from typing import Any, NamedTuple

from ..._backends.base import Backend
from ..._catalog import packages
from . import checkpoints, commands, environment, folder, kernels, launchers, reading
from .findings import Finding
from .guards import MAIN, Context, Risk
from .launch import START, Launch, Target
from .libraries import Libraries
from .outline import Outline
from .program import Site

_KERNELS = ("triton", "nvcc")


class Placed(NamedTuple):
    finding: Finding
    reach: str  # module, function, install or elsewhere
    risk: Risk

    @property
    def needs_remedy(self) -> bool:
        return bool(self.finding.remedy) and self.risk >= Risk.UNCLEAR and self.on_path

    @property
    def on_path(self) -> bool:
        return self.reach in ("module", "function")

    @property
    def may_stop(self) -> bool:
        is_obstacle = self.finding.severity == "blocker" and not self.finding.remedy
        return is_obstacle and self.on_path and self.risk >= Risk.UNCLEAR


class _Analysis:
    def __init__(self, launch: Launch) -> None:
        self.launch, self.program = launch, launch.program
        self.at_import = self.program.graph.within([START], ("", MAIN))
        outlines = self.program.outlines
        self.builds_cuda = any(outline.cuda_sources for outline in outlines.values())

    def place(self, site: Site) -> Placed:
        risk = self.program.risk(site)
        if not risk:
            return Placed(site.finding, "elsewhere", risk)
        at_import = (site.finding.file, site.context.scope) in self.at_import
        return Placed(site.finding, "module" if at_import else "function", risk)

    def on_path(self) -> list[Placed]:
        files = self.program.files
        sites = (site for path in files for site in self.program.sites(path, self.builds_cuda))
        age = self.launch.project.age()
        return [
            self.place(each) for each in (*sites, *self.launch.lost) if age.concerns(each.finding)
        ]

    def elsewhere(self, surveyed: list[Finding] | None) -> list[Placed]:
        """The findings in the other files, as a scan of the folder gives them."""
        if surveyed is None:
            outlines = {path: self.program.outlines[path] for path in self.launch.repository}
            surveyed = folder.scan(outlines, self.launch.root, self.program.backend).findings
        found = (each for each in surveyed if each.file not in self.program.files)
        return [Placed(each, "elsewhere", Risk.UNREACHED) for each in found]

    def for_the_job(self) -> list[Placed]:
        """What no one line shows: the need for a launcher, and a checkpoint that is refused."""
        loads = checkpoints.refused_loads(self.program, self.launch.folder)
        placed = [self.place(Site(*each)) for each in loads]
        if self.launch.target.kind in ("python", "module"):  # a shell script does its own launching
            needs = launchers.needs(self.program)
            placed += [Placed(finding, "function", risk) for finding, risk in needs]
        return placed

    def loaded_late(self, elsewhere: list[Placed]) -> list[Placed]:
        """The lines that may import the rest of the repository, if there is a blocker in that."""
        unseen = [
            each.finding
            for each in elsewhere
            if each.finding.severity == "blocker" and self._is_library(each.finding.file)
        ]
        if not unseen:
            return []
        first = unseen[0]
        name = os.path.relpath(first.file, self.launch.folder)
        what = "loads code by a name that is known only at run time"
        advice = f"If that is {name}, line {first.line} applies: {first.what}. {first.advice}"
        sites = (
            Site(Finding("blocker", what, advice, use.line, use.cell, path), use.context)
            for path in self.program.files
            for use in self.program.outlines[path].late_imports
        )
        unclear = (site._replace(context=site.context.at_most(Risk.UNCLEAR)) for site in sites)
        return [each for each in map(self.place, unclear) if each.on_path]

    def with_cuda_sources(self, placed: list[Placed]) -> list[Placed]:
        """Add what is in the way of each build. One that is sure to fail is not offered."""
        known: dict[str, list[tuple[Finding, Risk]]] = {}
        result = []
        for each in placed:
            if each.needs_remedy and each.finding.remedy == "nvcc":
                builder = each.finding.built_by or each.finding.file
                if builder not in known:
                    sources = kernels.sources_of(self.launch, each.finding)
                    known[builder] = list(kernels.obstacles(sources))
                result += [
                    Placed(f, each.reach, min(risk, each.risk)) for f, risk in known[builder]
                ]
                if any(risk == Risk.CERTAIN for _, risk in known[builder]):
                    finding = each.finding._replace(remedy="", advice=kernels.ADVICE)
                    each = each._replace(finding=finding)
            result.append(each)
        return result

    def _is_library(self, path: str) -> bool:
        in_package = self.program.finder.is_package(os.path.dirname(path))
        return in_package and bool(re.fullmatch(r"(?!test|setup).*\.py", os.path.basename(path)))


def answer(
    target: Target,
    backend: Backend,
    named_backend: str | None,
    known: dict[str, Outline],
    surveyed: list[Finding] | None = None,
) -> dict[str, Any]:
    """`known` has the files that were read before, and `surveyed` their findings as a folder's."""
    launch = Launch(target, backend, known)
    analysis, program = _Analysis(launch), launch.program
    placed = analysis.with_cuda_sources(analysis.on_path()) + analysis.for_the_job()
    elsewhere = analysis.elsewhere(surveyed)
    libraries = Libraries(program, launch.project.needs(launch.installs_package))
    placed += map(analysis.place, libraries.failing_inside())
    remedies = {each.finding.remedy for each in placed if each.needs_remedy}
    has_build = launch.project.package is not None
    placed += map(analysis.place, environment.failing_imports(program, remedies, has_build))
    placed += analysis.loaded_late(elsewhere)
    builds = [each for each in placed if each.needs_remedy and each.finding.remedy == "nvcc"]

    provide = [name for name in packages.STAND_INS if name in remedies]
    extensions = sorted({each.finding.built_by for each in builds if each.finding.built_by})
    launcher = min(remedies & {launchers.TORCHRUN, launchers.OLD_LAUNCHER}, default="")
    plan = commands.Plan(launch, provide, extensions, launcher)
    to_replace: set[str] = set()
    for site, package in libraries.missing_names():
        if package is None:
            placed.append(analysis.place(site))
        elif program.risk(site) == Risk.CERTAIN:
            to_replace.add(package)
    installed = launch.project.files_installed(launch.installs_package)
    for path in installed:
        found = reading.outline(path, backend, "declared").requirements
        placed += [Placed(each._replace(file=path), "install", Risk.POSSIBLE) for each in found]
    placed += [Placed(each, "install", Risk.POSSIBLE) for each in plan.left_out()]
    placed += [each for each in elsewhere if each.finding.file not in installed]

    def shown(each: Placed) -> dict[str, Any]:
        finding = each.finding._replace(file=os.path.relpath(each.finding.file, launch.folder))
        return {**finding.as_json(), "reach": each.reach, "risk": each.risk.name.lower()}

    placed = _without_repeats(placed)
    on_path = [path for path in program.files if program.graph.risk(path, Context())]
    blockers = [each for each in placed if each.may_stop and each.risk == Risk.CERTAIN]
    blockers.sort(key=lambda each: each.reach != "module")
    unread = [path for path in on_path if program.outlines[path].refused]
    verdict = _verdict(bool(blockers), launch.starts_python and not (unread or to_replace), provide)
    return {
        "verdict": verdict,
        "blocked_by": shown(blockers[0]) if blockers else None,
        "provide": provide,
        "launcher": launcher or None,
        "backend": backend.name,
        "folder": launch.folder,
        "commands": plan.lines(named_backend),
        "not_installed": environment.not_installed(program),
        "to_replace": sorted(to_replace),
        "conda_only": plan.conda_only(),
        "path": [os.path.relpath(path, launch.folder) for path in on_path],
        "other_files": len(set(launch.repository).difference(on_path)),
        "unless": [shown(each) for each in placed if each.may_stop and each.risk < Risk.CERTAIN],
        "findings": list(map(shown, placed)),
    }


def _without_repeats(placed: list[Placed]) -> list[Placed]:
    """In the order of the imports, and once for each line, at its highest risk."""
    order: dict[str, int] = {}
    best: dict[tuple[str, tuple[int, int, str]], Placed] = {}
    for each in placed:
        order.setdefault(each.finding.file, len(order))
        key = (each.finding.file, each.finding.place())
        known = best.setdefault(key, each)
        if (each.needs_remedy, each.risk) > (known.needs_remedy, known.risk):
            best[key] = each
    return [best[key] for key in sorted(best, key=lambda key: (order[key[0]], key[1]))]


def _verdict(is_blocked: bool, is_read: bool, provide: list[str]) -> str:
    if is_blocked:
        return "blocked"
    if not is_read:
        return "unknown"
    if any(name in _KERNELS for name in provide):
        return "host-kernels"
    return "stand-ins" if provide else "runs"
