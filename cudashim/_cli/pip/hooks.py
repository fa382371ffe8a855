"""pip's own process, with hooks around its resolver.

pip offers no way to overrule a package's pin, so each requirement is changed on its way to the
resolver. Options, files, markers, extras, hashes, resolving and the install remain pip's work.
"""

from __future__ import annotations

import functools
import os
from datetime import date
from importlib import import_module, util
from pathlib import Path
from typing import Any

from ..._catalog import packages
from ..._lifecycle import installers
from ..._provided import _choice
from .. import checkout, conda
from ..failure import fail
from . import installed, mending, messages, summary
from .builds import Builds
from .choices import Chooser, Restart
from .index import Index
from .outcome import Outcome
from .private import pip, wrap
from .rewriting import Rewriter
from .rules import Rules


class _Hooks:
    _options: Any
    _rewriter: Rewriter

    def __init__(self, folder: Path, outcome: Outcome) -> None:
        self._outcome = outcome
        self._index = Index(folder)
        self._conda_lines: set[tuple[str, int]] = set()
        self._parent: Any = None  # the candidate whose requirements are being read
        self._without_history: str | None = None  # a folder

    def apply(self) -> None:
        command = pip("commands.install:InstallCommand")
        wrap(command, "run", self._run)
        wrap(command, "_determine_conflicts", self._conflicts)
        wrap(pip("req.req_file"), "get_file_content", self._file_content)
        wrap(pip("resolution.resolvelib.resolver:Resolver"), "resolve", self._resolve)
        provider = pip("resolution.resolvelib.provider:PipProvider")
        wrap(provider, "get_dependencies", self._dependencies)
        factory = pip("resolution.resolvelib.factory:Factory")
        if hasattr(factory, "make_requirements_from_spec"):
            wrap(factory, "make_requirements_from_spec", functools.partial(self._dependency, ()))
        else:  # before 23.3
            wrap(factory, "make_requirement_from_spec", functools.partial(self._dependency, None))
        self._index.apply()
        Builds(self._outcome, self._index).apply()

    def _run(self, run: Any, command: Any, options: Any, arguments: list[str]) -> int:
        if "legacy-resolver" in options.deprecated_features_enabled:
            fail("pip's legacy resolver cannot keep torch. Remove --use-deprecated.")
        outcome = self._outcome
        self._options, outcome.dry_run = options, options.dry_run
        if outcome.mending:
            options.json_report_file = None  # it would hold only this run's few packages
        try:
            status: int = run(command, options, arguments)
        except Exception as error:
            outcome.failure = outcome.failure or messages.for_error(error, self._index)
            raise
        if status != 0 and not outcome.failure:  # pip has caught an OSError
            outcome.failure = "pip could not finish. Mend what its error names, and run this again."
        return status

    def _file_content(self, get: Any, path: str, *args: Any, **kwargs: Any) -> tuple[str, str]:
        files = self._outcome.files
        url, text = files[path] = files.get(path) or get(path, *args, **kwargs)
        try:
            translation = conda.translate(path, text)
        except ValueError as error:
            raise pip("exceptions:InstallationError")(f"{path}: {error}") from None
        if translation is None:
            return url, text
        self._conda_lines.update((path, number) for number in translation.conda_lines)
        if names := ", ".join(translation.left_out):
            self._outcome.changes.append(f"{names}: left out, since these are not for pip")
        return url, translation.text

    def _is_elsewhere(self) -> bool:
        """Whether the packages go to a folder that this Python does not use."""
        options = self._options
        return bool(options.target_dir or options.prefix_path or options.root_path)

    # Before resolving

    def _prepare(self, factory: Any, roots: list[Any]) -> None:
        outcome, index, options = self._outcome, self._index, self._options
        outcome.hashed = factory.preparer.require_hashes
        index.finder, index.hashed = factory._finder, outcome.hashed
        index.rules = Rules(outcome.before, outcome.lessons.unbuildable, index.offer)
        if options.platforms or options.python_version:
            return  # what can be installed here is beside the point
        if not outcome.hashed:
            self._set_day(self._checkout_folder(roots))
        guarded = set() if self._is_elsewhere() else {*index.rules.kept, "cudashim"}
        needed = installed.needed_by(guarded)
        for name, limit in outcome.lessons.limits.items():
            needed.setdefault(name, []).append(limit)
        index.chooser = Chooser(outcome, needed, index.releases)

    def _checkout_folder(self, roots: list[Any]) -> str:
        """That of the first requirements file, else the first project, else the current folder."""
        files = [path for path in self._options.requirements if os.path.isfile(path)]
        folders = [os.path.dirname(os.path.realpath(path)) for path in files]
        folders += [r.link.file_path for r in roots if r.link and r.link.is_existing_dir()]
        return folders[0] if folders else os.getcwd()

    def _set_day(self, folder: str) -> None:
        outcome = self._outcome
        if isinstance(outcome.as_of, date):
            outcome.day = outcome.as_of
        elif outcome.as_of is None:
            day = checkout.day_of(folder)
            self._without_history = None if day else folder
            outcome.day = day if day and checkout.is_old(day) else None
        if outcome.day and not self._is_elsewhere() and not util.find_spec("pkg_resources"):
            if checkout.imports(folder, "pkg_resources"):
                mending.bring_back_pkg_resources(outcome.lessons, "this checkout")

    # Resolving

    def _resolve(self, resolve: Any, resolver: Any, roots: list[Any], *args: Any, **kw: Any) -> Any:
        self._prepare(resolver.factory, roots)
        outcome, index = self._outcome, self._index
        while True:
            if index.chooser:
                index.chooser.begin()
            self._rewriter = Rewriter(outcome, index, self._conda_lines)
            try:
                chosen = resolve(resolver, self._rewriter.roots(roots), *args, **kw)
            except Restart:
                continue
            except Exception as error:
                if self._rewriter.loosen_a_pin(getattr(error.__cause__, "causes", ())):
                    continue
                summary.tell_of_changes(outcome, self._rewriter.made, [])
                raise
            self._conclude(list(resolver._result.mapping.values()), chosen.requirements)
            return chosen

    def _dependencies(self, get: Any, provider: Any, candidate: Any) -> list[Any]:
        self._parent = candidate
        return list(get(provider, candidate))

    def _dependency(
        self, nothing: Any, make: Any, factory: Any, text: str, *args: Any, **kwargs: Any
    ) -> Any:
        instead = self._rewriter.dependency(self._parent, text)
        return make(factory, instead, *args, **kwargs) if instead else nothing

    # After resolving

    def _conclude(self, winners: list[Any], new: dict[str, Any]) -> None:
        """`new` is what pip will install."""
        outcome, index, options = self._outcome, self._index, self._options
        names = {winner.project_name for winner in winners}
        reinstalls = options.force_reinstall or options.ignore_installed
        made = [m for m in self._rewriter.made if reinstalls or not (m.parent and m.change.met)]
        summary.tell_of_changes(outcome, made, winners)
        summary.tell_of_devices(outcome, index, names)
        summary.record_picks(outcome, index, winners, new)
        summary.tell_of_the_day(outcome, index, self._without_history)
        if self._is_elsewhere():
            return
        for name in index.rules.kept.keys() & new.keys():
            # A repository need not be named after the package in it. A folder is the user's own.
            if not new[name].link.is_existing_dir():
                del new[name]
                outcome.changes.append(_kept(name, index.rules.kept))
        if options.dry_run:
            return
        satisfied = (index.rules.stand_ins & names) - new.keys()
        outcome.in_the_way = sorted(satisfied - _choice.installed_by_pip().keys())
        if not options.ignore_dependencies:
            direct = [*self._rewriter.direct, *(name for name in new if new[name].user_supplied)]
            real = names - index.rules.stand_ins
            outcome.to_import = [name for name in dict.fromkeys(direct) if name in real]

    def _conflicts(self, determine: Any, command: Any, to_install: Any) -> Any:
        """pip would end by listing, as errors, the pins that were overruled on purpose."""
        details = determine(command, to_install)
        for problems in details[1] if details else ():
            for package, unmet in list(problems.items()):
                unmet[:] = [
                    each for each in unmet if not self._rewriter.is_overruled(str(each[-1]))
                ]
                if not unmet:
                    del problems[package]
        return details


def _kept(name: str, kept: dict[str, str]) -> str:
    return f"{name}: kept {kept[name]}, which the backend depends on"


def _keep_through_uninstall(outcome: Outcome) -> None:
    """Scripts often remove torch in order to install the one that they were written for."""
    kept = installed.kept()

    def uninstall(remove: Any, requirement: Any, *args: Any, **kwargs: Any) -> Any:
        name = packages.canonical(requirement.name)
        if name not in kept:
            return remove(requirement, *args, **kwargs)
        outcome.changes.append(_kept(name, kept))
        return None

    wrap(pip("req.req_install:InstallRequirement"), "uninstall", uninstall)


def main(folder: str, arguments: list[str]) -> int:
    installers.stand_aside()
    outcome = Outcome.load(Path(folder))
    try:
        options, rest = pip("cli.main_parser:create_main_parser")().parse_args(arguments)
        if getattr(options, "python", None):  # pip would start afresh there, without the hooks
            fail("--python is not supported. Install cudashim in that environment, and run it.")
        messages.mask_credentials()
        if rest[:1] == ["install"]:
            _Hooks(Path(folder), outcome).apply()
        elif rest[:1] == ["uninstall"]:
            _keep_through_uninstall(outcome)
    except (ImportError, AttributeError) as error:
        version = import_module("pip").__version__
        fail(f"pip {version} is not supported ({error}). Install a pip from 22.3 to 26.3.")
    try:
        return int(pip("cli.main:main")(arguments))
    finally:
        outcome.save(Path(folder))
