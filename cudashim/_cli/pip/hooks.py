"""pip's own process, in which each requirement is changed on its way to the resolver.

pip offers no way to overrule a package's pin. Options, files, markers, extras, hashes, resolving
and the install itself remain pip's work.
"""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Callable
from datetime import date
from importlib import import_module, util
from pathlib import Path
from typing import Any, NamedTuple

from ..._catalog import conda_names, distributions, packages
from ..._lifecycle import installers
from ..._provided import _choice
from .. import checkout, conda, releases, requirements
from ..failure import fail
from ..requirements import Need
from . import installed, mending, messages
from .builds import Builds
from .choices import NUMPY_1, Chooser, Restart
from .index import Index
from .outcome import Outcome, Pick
from .private import pip, wrap
from .rules import Change, Rules


class _Made(NamedTuple):
    what: str
    change: Change
    parent: Any = None  # the candidate that asked for it; None for the user
    moved: str | None = None  # the package, if the change is a move whose end is not known yet


def _need_of(requirement: Any) -> Need:
    if requirement.link:
        return requirements.need_at(requirement.link.url, requirement.name)
    specifier = requirements.specifier_set(str(requirement.specifier))
    return Need(packages.canonical(requirement.name), str(specifier))


def _has_hash(need: Need) -> bool:
    return bool(need.location and pip("models.link:Link")(need.location).hash)


def _is_project(candidate: Any) -> bool:
    """Whether it is a folder that the user named, whose requirements are then the user's own."""
    link = candidate.source_link
    return bool(link and link.is_existing_dir())


class _Hooks:
    _options: Any
    _rules: Rules

    def __init__(self, folder: Path, outcome: Outcome) -> None:
        self._outcome = outcome
        self._index = Index(folder)
        self._builds = Builds(outcome, self._index)
        self._conda_lines: set[tuple[str, int]] = set()
        self._made: list[_Made] = []
        self._direct: dict[str, Need] = {}
        self._parent: Any = None
        self._chooser: Chooser | None = None  # None where no release may change
        self._undated: str | None = None  # a folder that has no history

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
        self._builds.apply()

    def _tell(self, message: str) -> None:
        self._outcome.changes.append(message)

    def _run(self, run: Any, command: Any, options: Any, arguments: list[str]) -> Any:
        if "legacy-resolver" in options.deprecated_features_enabled:
            fail("pip's legacy resolver cannot keep torch. Remove --use-deprecated.")
        self._options, self._outcome.dry_run = options, options.dry_run
        if self._outcome.mending:
            options.json_report_file = None  # it would hold only this run's few packages
        try:
            return run(command, options, arguments)
        except Exception as error:
            self._outcome.failure = self._outcome.failure or messages.for_error(error, self._index)
            raise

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
        if translation.left_out:
            self._tell(f"{', '.join(translation.left_out)}: left out, since these are not pip's")
        return url, translation.text

    def _is_elsewhere(self) -> bool:
        """Whether the packages go to a folder that this Python does not use."""
        options = self._options
        return bool(options.target_dir or options.prefix_path or options.root_path)

    # Resolving

    def _resolve(self, resolve: Any, resolver: Any, roots: list[Any], *args: Any, **kw: Any) -> Any:
        outcome, index = self._outcome, self._index
        index.finder = resolver.factory._finder
        index.rules = self._rules = Rules(outcome.before, outcome.lessons.unbuildable, index.offer)
        outcome.hashed = resolver.factory.preparer.require_hashes
        chooser = self._make_chooser(roots)
        is_for_another_python = self._options.platforms or self._options.python_version
        if not outcome.hashed and not is_for_another_python:
            index.chooser = self._chooser = chooser
        while True:
            self._made, self._direct, outcome.failure = [], {}, None
            chooser.begin()
            try:
                changed = self._roots(roots, None if is_for_another_python else chooser)
                chosen = resolve(resolver, changed, *args, **kw)
                break
            except Restart:
                continue
            except Exception as error:
                if not self._loosen_a_pin(getattr(error.__cause__, "causes", ())):
                    self._summarize(lambda parent: parent is None, {})
                    raise
        # The resolver also looks at releases that it then passes over.
        winners = list(resolver._result.mapping.values())
        versions = {winner.project_name: str(winner.version) for winner in winners}
        self._summarize(lambda parent: parent is None or parent in winners, versions)
        self._record(winners, chosen)
        self._check_choice(chosen, set(versions))
        return chosen

    def _make_chooser(self, roots: list[Any]) -> Chooser:
        outcome = self._outcome
        outcome.day = outcome.as_of if isinstance(outcome.as_of, date) else None
        folder = self._checkout_folder(roots)
        if outcome.as_of is None and not outcome.hashed:
            day = checkout.day_of(folder)
            self._undated = None if day else folder
            outcome.day = day if day and checkout.is_old(day) else None
        if outcome.day and not util.find_spec("pkg_resources") and not outcome.hashed:
            if checkout.imports(folder, "pkg_resources"):
                mending.bring_back_pkg_resources(outcome.lessons, "this checkout")
        needed = (
            {} if self._is_elsewhere() else installed.needed_by({*self._rules.kept, "cudashim"})
        )
        for name, limit in outcome.lessons.limits.items():
            needed.setdefault(name, []).append(limit)
        return Chooser(outcome, needed, self._index.releases)

    def _checkout_folder(self, roots: list[Any]) -> str:
        """That of the first requirements file, else the first project, else the current folder."""
        files = [path for path in self._options.requirements if os.path.isfile(path)]
        folders = [os.path.dirname(os.path.realpath(path)) for path in files]
        folders += [r.link.file_path for r in roots if r.link and r.link.is_existing_dir()]
        return folders[0] if folders else os.getcwd()

    def _loosen_a_pin(self, causes: Any) -> bool:
        """End a conflict that is our doing, or that the pip of an old checkout's day let pass."""
        chooser = self._chooser
        if chooser is None or not (self._outcome.day or chooser.moves) or len(causes) < 2:
            return False
        package = causes[0].requirement.project_name
        askers = [cause.parent.project_name for cause in causes if cause.parent]
        pins = [self._direct[name] for name in (package, *askers) if name in self._direct]
        demands = " and ".join(
            f"{cause.parent.project_name if cause.parent else 'the list'} needs "
            f"{str(cause.requirement).partition(';')[0]}"
            for cause in causes
        )
        asked = [
            _need_of(ireq) for c in causes if (ireq := c.requirement.get_candidate_lookup()[1])
        ]
        too_low = [
            pin for pin in pins if pin.name != package or any(map(chooser.is_above_pin, asked))
        ]
        return any(chooser.loosen(pin, demands) for pin in too_low)

    # The user's requirements

    def _roots(self, roots: list[Any], chooser: Chooser | None) -> list[Any]:
        refusals: list[str] = []
        changed = [self._root(root, chooser, refusals) for root in roots]
        if refusals:
            self._refuse(refusals)
        for name, limit in self._outcome.lessons.limits.items():
            changed.append(pip("req.constructors:install_req_from_line")(name + limit.value))
            self._made.append(_Made(name + limit.value, Change(f"added, since {limit.reason}")))
        return [root for root in changed if root is not None]

    def _refuse(self, refusals: list[str]) -> None:
        self._outcome.failure = (
            f"{'; '.join(refusals)}. What has a hash is never replaced, so nothing was installed. "
            "Change the release and its hash there, or remove the line."
        )
        raise pip("exceptions:InstallationError")("A file that has a hash cannot be used.")

    def _root(self, root: Any, chooser: Chooser | None, refusals: list[str]) -> Any:
        if not root.match_markers():
            return root
        need = _need_of(root)
        what = root.link.url if root.link else f"{root.name}{root.specifier}"
        hashed = bool(root.hash_options) or _has_hash(need)
        if root.constraint and not self._rules.concern(need) and self._index.is_ordinary(need.name):
            if self._chooser and not need.location:
                self._chooser.hold(need.name, need.specifier)
            return root
        change = self._rules.change_for(need, hashed) or self._conda_change(root, need)
        moved = None
        if change is None and chooser and not root.constraint:
            change = self._move(need, chooser, is_firm=True, extras=root.extras)
            moved = need.name if change else None
        if not root.constraint and not need.location and (change is None or change.instead):
            self._direct[need.name] = need
        if change is None:
            return root
        if hashed and change.instead and not self._is_stand_in(change):
            why = change.reason if moved else f"torch {self._rules.kept['torch']} needs another"
            instead = "" if moved else f", such as {change.instead}"
            refusals.append(f"{messages.described(root)} cannot be used, since {why}{instead}")
        elif not root.constraint:
            self._made.append(_Made(what, change, moved=moved))
        return self._replacement(root, change.instead, hashed) if change.instead else None

    def _is_stand_in(self, change: Change) -> bool:
        need = requirements.parse(change.instead or "")
        return need is not None and need.name in self._rules.stand_ins

    def _replacement(self, root: Any, text: str, hashed: bool) -> Any:
        new = pip("req.constructors:install_req_from_line")(
            text, root.comes_from, constraint=root.constraint
        )
        new.user_supplied, new.hash_options = root.user_supplied, root.hash_options
        if hashed and new.name in self._rules.stand_ins:  # it is our own file, and has no code
            self._index.without_extras.add(new.name)
            wheel = self._index.stand_in_wheel(new.name, str(new.specifier))
            if wheel and root.hash_options:
                new.hash_options = {"sha256": [hashlib.sha256(wheel.read_bytes()).hexdigest()]}
        return new

    def _conda_change(self, root: Any, need: Need) -> Change | None:
        """Conda has packages, and releases, that pip's sources do not."""
        if messages.place_of(root) not in self._conda_lines:
            return None
        specifier = requirements.specifier_set(need.specifier)
        if releases.allows(specifier, releases.parse_version(self._outcome.before.get(need.name))):
            return None
        listed = self._index.releases(need.name)
        if releases.matching(specifier, listed):
            return None
        if listed and need.name in map(packages.canonical, conda_names.RENAMED.values()):
            return Change("unpinned, since only conda has that release", need.name)
        return Change("left out, since only conda has it")

    def _move(self, need: Need, chooser: Chooser, is_firm: bool, extras: Any) -> Change | None:
        if need.location or not self._index.is_ordinary(need.name):
            return None
        move = chooser.move_for(need)
        if is_firm:
            chooser.hold(need.name, move.specifier if move else need.specifier)
        if move is None:
            return None
        chooser.moves.setdefault(need.name, move)
        wanted = f"[{','.join(sorted(extras))}]" if extras else ""
        return Change(move.reason, f"{need.name}{wanted}{move.specifier}")

    # What the packages themselves require

    def _dependencies(self, get: Any, provider: Any, candidate: Any) -> list[Any]:
        self._parent = candidate
        return list(get(provider, candidate))

    def _dependency(
        self, nothing: Any, make: Any, factory: Any, text: str, *args: Any, **kwargs: Any
    ) -> Any:
        parent, chooser = self._parent, self._chooser
        need = requirements.parse(text)
        if need is None or need.name == parent.project_name:
            return make(factory, text, *args, **kwargs)
        what = text.partition(";")[0].strip()
        change = self._rules.change_for(need, _has_hash(need))
        if change and change.instead and _has_hash(need) and not self._is_stand_in(change):
            self._refuse([f"{what}, which {parent.project_name} asks for, is for another torch"])
        if _is_project(parent) and not need.location and (change is None or change.instead):
            self._direct.setdefault(need.name, need)
        moved = None
        if change is None and chooser:
            is_firm = _is_project(parent) or chooser.is_pinned(parent.project_name)
            change = self._move(need, chooser, is_firm, requirements.extras_in(text))
            moved = need.name if change else None
        if change and (
            not change.met or self._options.force_reinstall or self._options.ignore_installed
        ):
            self._made.append(_Made(what, change, parent, moved))
        instead = change.instead if change else text
        if instead and need.name == "numpy" and not need.location and self._needs_numpy_1(parent):
            clauses = (requirements.parse(instead) or need).specifier, NUMPY_1.specifier
            instead = "numpy" + ",".join(filter(None, clauses))
        return make(factory, instead, *args, **kwargs) if instead else nothing

    def _needs_numpy_1(self, parent: Any) -> bool:
        chooser, link = self._chooser, parent.source_link
        version = releases.parse_version(parent.version)
        if chooser is None or link is None or version is None or link.is_file:
            return False
        if not chooser.predates_numpy_2(parent.project_name, version, link.filename):
            return False
        return chooser.ask_for_numpy_1(f"{parent.project_name} {version}")

    # The result

    def _summarize(self, counts: Callable[[Any], bool], versions: dict[str, str]) -> None:
        for what, change, parent, moved in self._made:
            if not counts(parent) or (moved and moved not in versions):
                continue
            origin = f" (for {parent.project_name} {parent.version})" if parent else ""
            if change.missing and what not in self._outcome.missing:
                self._outcome.missing.append(what)
            reason = (
                f"moved to {versions[moved]}, since {change.reason}" if moved else change.reason
            )
            self._tell(f"{what}{origin}: {reason}")

    def _record(self, winners: list[Any], chosen: Any) -> None:
        """Note how each release was arrived at, and what must then import."""
        outcome, chooser, index = self._outcome, self._chooser, self._index
        is_open = False  # a date could have mattered
        for winner in winners:
            name, version = winner.project_name, releases.parse_version(winner.version)
            if name in index.set_aside:
                self._tell(f"{name}: its {index.set_aside[name]} builds are for another torch")
            if twin := distributions.cpu_twin(name):
                self._tell(f"{name}: it will run on the CPU, like the smaller {twin}")
            if name == "sageattention":
                self._tell("sageattention: it needs Triton, so run with --provide triton")
            is_new = name in chosen.requirements
            if is_new and chosen.requirements[name].original_link:  # a URL or a folder
                if chosen.requirements[name].user_supplied:
                    self._direct.setdefault(name, Need(name, location=winner.source_link.url))
            elif chooser is None or version is None or not index.is_ordinary(name):
                pass
            elif is_new or name in chooser.moves:
                outcome.picks[name] = chooser.pick(name, version, name in index.ordered)
                is_open |= outcome.picks[name].how in ("dated", "newest")
            elif chooser.is_pinned(name):
                outcome.picks.setdefault(name, Pick(str(version), None, "pinned"))
        if is_open and chooser and not outcome.mending:
            self._tell_of_dates(chooser)
        if not (outcome.dry_run or self._is_elsewhere() or self._options.ignore_dependencies):
            names = {winner.project_name for winner in winners} - self._rules.stand_ins
            outcome.to_import = [name for name in self._direct if name in names]

    def _tell_of_dates(self, chooser: Chooser) -> None:
        notes = self._outcome.notes
        if self._undated:
            notes.append(
                f"{self._undated} has no git history, so unpinned requirements are the newest, as "
                "with pip. For those of an earlier day, pass --as-of YYYY-MM-DD"
            )
        untimed = sorted(chooser.without_times & self._outcome.picks.keys())
        if (
            self._outcome.day
            and self._outcome.as_of is None
            and any(p.how == "dated" for p in self._outcome.picks.values())
        ):
            notes.append(
                f"the last commit is from {self._outcome.day}, so unpinned requirements are "
                "of that day. For the newest, pass --as-of now"
            )
        if untimed:
            notes.append(f"{', '.join(untimed)}: the newest, since the index gives no upload times")

    def _check_choice(self, chosen: Any, names: set[str]) -> None:
        if self._is_elsewhere():
            return
        for name in self._rules.kept.keys() & chosen.requirements.keys():
            # A repository need not be named after the package in it. A folder is the user's own.
            if not chosen.requirements[name].link.is_existing_dir():
                del chosen.requirements[name]
                self._tell(f"{name}: kept {self._rules.kept[name]}, which the backend depends on")
        satisfied = (self._rules.stand_ins & names) - chosen.requirements.keys()
        if not self._options.dry_run:
            self._outcome.in_the_way = sorted(satisfied - _choice.installed_by_pip().keys())

    def _conflicts(self, determine: Any, command: Any, to_install: Any) -> Any:
        """pip would end by listing, as errors, the pins that were overruled on purpose."""
        details = determine(command, to_install)
        for problems in details[1] if details else ():
            for package, unmet in list(problems.items()):
                unmet[:] = [entry for entry in unmet if not self._is_overruled(str(entry[-1]))]
                if not unmet:
                    del problems[package]
        return details

    def _is_overruled(self, text: str) -> bool:
        need = requirements.parse(text)
        if need and self._chooser and need.name in self._chooser.moves:
            return True
        change = need and self._rules.change_for(need)
        # A stand-in's version is the resolver's business, apart from a tag such as +cu118.
        return bool(change and need and (need.name not in self._rules.stand_ins or "+" in text))


def _keep_through_uninstall(outcome: Outcome) -> None:
    """Scripts often remove torch in order to install the one that they were written for."""
    kept = installed.kept()

    def uninstall(remove: Any, requirement: Any, *args: Any, **kwargs: Any) -> Any:
        name = packages.canonical(requirement.name)
        if name not in kept:
            return remove(requirement, *args, **kwargs)
        outcome.changes.append(f"{name}: kept {kept[name]}, which the backend depends on")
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
