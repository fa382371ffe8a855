"""pip's build processes: they see the installed torch, through the shim."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterable
from datetime import date
from pathlib import Path
from typing import Any

from packaging.markers import Marker

from ..._catalog import distributions, packages
from ..._core import job
from ..._lifecycle.startup import other_environments
from ..._provided import _advice, _choice
from .. import releases, requirements
from ..requirements import Need
from . import mending, messages
from .choices import NUMPY_1, NUMPY_2_DAY, Restart
from .index import Index
from .outcome import Bound, Outcome
from .private import pip, wrap

_NOT_FOR_BUILDS = "left out, since builds use this environment's torch"
# The day on which each began to refuse older sources, and the releases from before it.
_BREAKS = {"cython": (date(2023, 7, 17), "<3"), "numpy": (NUMPY_2_DAY, NUMPY_1.specifier)}


def _take(note: str) -> bool:
    with contextlib.suppress(FileNotFoundError):
        os.remove(note)
        return True
    return False


class Builds:
    def __init__(self, outcome: Outcome, index: Index) -> None:
        self._outcome, self._index = outcome, index
        self._imported_torch = os.path.join(job.folder(), "build-imported-torch")
        self._unshimmed: set[str | None] = set()  # source folders that build only without it
        self._needed_cuda = False  # the last one failed for want of it
        self._projects: list[Any] = []  # pip's requirements that have a source folder

    def apply(self) -> None:
        for name in ("prepare_linked_requirement", "prepare_editable_requirement"):
            wrap(pip("operations.prepare:RequirementPreparer"), name, self._prepare)
        wrap(pip("req.req_install:InstallRequirement"), "load_pyproject_toml", self._pyproject)
        for name in ("_get_build_requires_wheel", "_get_build_requires_editable"):
            wrap(pip("distributions.sdist:SourceDistribution"), name, self._backend_requires)
        wrap(pip("wheel_builder"), "_build_one", self._build_wheel)
        call = pip("utils.subprocess:call_subprocess")
        for name, module in list(sys.modules.items()):
            if name.startswith("pip._internal") and vars(module).get("call_subprocess") is call:
                wrap(module, "call_subprocess", self._run)

    # Failures

    def _prepare(self, prepare: Any, preparer: Any, req: Any, *args: Any, **kwargs: Any) -> Any:
        self._needed_cuda = False
        try:
            return prepare(preparer, req, *args, **kwargs)
        except Restart:
            raise
        except Exception as error:
            if req in self._projects:
                self._learn_from(req)
            else:
                self._outcome.failure = messages.for_failed_fetch(req, error)
            raise

    def _build_wheel(self, build: Any, req: Any, *args: Any, **kwargs: Any) -> str | None:
        self._needed_cuda = False
        wheel: str | None = build(req, *args, **kwargs)
        if wheel is None:
            self._learn_from(req)
        return wheel

    def _learn_from(self, req: Any) -> None:
        """Decide what the next run of pip does about a source that did not build."""
        lessons, chooser = self._outcome.lessons, self._index.chooser
        self._outcome.failure = messages.for_failed_build(req)
        name = packages.canonical(req.name or "")
        if self._needed_cuda:
            known_as = req.original_link.url if req.original_link else name
            if known_as not in lessons.unbuildable:
                lessons.unbuildable.append(known_as)
        elif chooser and not (req.original_link or self._outcome.hashed):
            for release in releases.listed(name, [releases.File(req.link.filename)]):
                if self._index.is_ordinary(name) and chooser.has_later(name, release.version):
                    reason = f"{release.version} does not build here"
                    lessons.floors[name] = Bound(str(release.version), reason)

    # What a build is given

    def _pyproject(self, load: Any, req: Any) -> None:
        """The first thing that pip does with a source, before any of its code has run."""
        source = Path(req.unpacked_source_directory)
        if req.original_link:
            need = requirements.need_at(req.original_link.url, req.name)
            if self._index.rules.is_new_fork(need, source):
                raise Restart
        self._projects.append(req)
        load(req)
        if req.pyproject_requires:
            req.pyproject_requires = self._for_build(req, req.pyproject_requires)
            script = source / "setup.py"
            if script.is_file() and b"pkg_resources" in script.read_bytes():
                req.pyproject_requires.append(f"setuptools{mending.WITH_PKG_RESOURCES}")

    def _backend_requires(self, get: Any, distribution: Any) -> list[str]:
        return self._for_build(distribution.req, get(distribution))

    def _for_build(self, req: Any, texts: Iterable[str]) -> list[str]:
        """A build borrows the installed torch, and would otherwise download a CUDA one."""
        wanted = []
        for text in texts:
            need = requirements.parse(text)
            change = need and self._index.rules.change_for(need)
            if not change or change.missing:
                wanted.append(self._tool_for(req, need, text) if need else text)
            elif not change.met:
                self._tell(f"{text} (to build {req.name or req.link.url}): {_NOT_FOR_BUILDS}")
        return wanted

    def _tool_for(self, req: Any, need: Need, text: str) -> str:
        """A build's pins move too, and an old source gets the Cython and NumPy that it knew."""
        chooser = self._index.chooser
        if chooser is None or self._outcome.hashed or not self._index.is_plain(need):
            return text
        if need.marker and not Marker(need.marker).evaluate({"extra": ""}):
            return text
        specifier = requirements.specifier_set(need.specifier)
        if (move := chooser.move_for(need)) and move.pinned.obstacle:
            moved = requirements.specifier_set(move.specifier)
            allowed = releases.matching(moved, self._index.releases(need.name))
            nearest = releases.outward_from(move.pinned.version, allowed)[0].version
            reason = f"moved to {nearest}, since {move.reason}"
            self._tell(f"{need.name}{need.specifier} (to build {req.name}): {reason}")
            return f"{need.name}=={nearest}"
        day, before = _BREAKS.get(need.name, (date.min, ""))
        if (self._index.uploaded(req.link) or date.max) < day:
            if releases.can_be_installed(specifier & before, self._index.releases(need.name)):
                return f"{need.name}{specifier & before}"
        return text

    def _tell(self, message: str) -> None:
        self._outcome.notes.append(message)

    def _run(self, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Stands for pip's `call_subprocess`."""

        def attempt(**variables: str) -> Any:
            extra = {
                **distributions.BUILD_SWITCHES,
                **other_environments.variables(),
                other_environments.BUILDING: self._imported_torch,
                **variables,
                **(kwargs.get("extra_environ") or {}),
            }
            return call(*args, **{**kwargs, "extra_environ": extra})

        source = kwargs.get("cwd")
        if source in self._unshimmed:
            return attempt(CUDASHIM_BACKEND="cuda")
        _take(self._imported_torch)
        self._needed_cuda = False
        try:
            return attempt()
        except pip("exceptions:InstallationSubprocessError"):
            self._needed_cuda = _take(_advice.note_for("nvcc"))
            if not _take(self._imported_torch):
                raise
        # A setup.py may refuse in words of its own, having found no toolkit.
        if source and "nvcc" not in _choice.asked() and any(Path(source).rglob("*.cu")):
            self._needed_cuda = True
        # Many a setup.py has a path for machines without CUDA, which plain pip would have taken.
        sys.stderr.write("cudashim: that build was told that CUDA is here. Trying without.\n")
        result = attempt(CUDASHIM_BACKEND="cuda")  # this backend patches nothing
        self._unshimmed.add(source)
        self._needed_cuda = False
        owners = [req for req in self._projects if req.source_dir and req.source_dir in str(source)]
        name = (owners[-1].name if owners else None) or source
        self._tell(f"{name}: built as on a machine without CUDA, since its CUDA build failed")
        return result
