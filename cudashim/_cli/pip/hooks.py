"""pip's own process, and every use of its private names. Checked on 22.3, 23.2, 24.2 and 26.3.

pip offers no way to overrule a package's pin, so each requirement is changed on its way to the
resolver. Options, files, markers, extras, hashes and the install itself remain pip's work.
"""

from __future__ import annotations

import functools
import hashlib
import re
import sys
from collections.abc import Callable, Iterable
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from ..._catalog import packages
from ..._provided import _choice
from .. import requirements
from ..failure import fail
from . import wheels
from .builds import Builds
from .outcome import Outcome
from .rules import Change, Rules

_NOT_FOR_BUILDS = "left out, since builds use this environment's torch"
_PYPI = "https://pypi.org/simple"


def _pip(path: str) -> Any:
    module, _, name = path.partition(":")
    return getattr(import_module(f"pip._internal.{module}"), name)


def _wrap(owner: Any, name: str, hook: Callable[..., Any]) -> None:
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: hook(original, *args, **kwargs))


def _without_passwords(text: str) -> str:
    return re.sub(r"//[^/@\s]+@", "//****@", text)


class _Made(NamedTuple):
    what: str
    change: Change
    parent: Any = None  # the candidate that asked for it; None for the user


class _Hooks:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._outcome = Outcome.load(folder)
        self._rules = Rules(list(self._outcome.unbuildable))
        self._builds = Builds(_pip("exceptions:InstallationSubprocessError"), self._tell)
        self._made: list[_Made] = []
        self._parent: Any = None
        self._specifier = ""
        self._options: Any = None
        self._configured_index = _PYPI

    def apply(self) -> None:
        command = _pip("commands.install:InstallCommand")
        _wrap(command, "run", self._run)
        _wrap(command, "_determine_conflicts", self._conflicts)
        _wrap(_pip("resolution.resolvelib.resolver:Resolver"), "resolve", self._resolve)
        provider = _pip("resolution.resolvelib.provider:PipProvider")
        _wrap(provider, "get_dependencies", self._dependencies)
        factory = _pip("resolution.resolvelib.factory:Factory")
        if hasattr(factory, "make_requirements_from_spec"):
            _wrap(factory, "make_requirements_from_spec", functools.partial(self._dependency, ()))
        else:  # before 23.3
            _wrap(factory, "make_requirement_from_spec", functools.partial(self._dependency, None))
        finder = _pip("index.package_finder:PackageFinder")
        _wrap(finder, "find_best_candidate", self._best_candidate)
        _wrap(finder, "find_all_candidates", self._all_candidates)
        for name in ("prepare_linked_requirement", "prepare_editable_requirement"):
            _wrap(_pip("operations.prepare:RequirementPreparer"), name, self._prepare)
        _wrap(_pip("req.req_install:InstallRequirement"), "load_pyproject_toml", self._pyproject)
        for name in ("_get_build_requires_wheel", "_get_build_requires_editable"):
            _wrap(_pip("distributions.sdist:SourceDistribution"), name, self._backend_requires)
        call = _pip("utils.subprocess:call_subprocess")
        for name, module in list(sys.modules.items()):
            if name.startswith("pip._internal") and vars(module).get("call_subprocess") is call:
                _wrap(module, "call_subprocess", self._subprocess)

    def _tell(self, message: str) -> None:
        message = _without_passwords(message)
        if message not in self._outcome.changes:
            self._outcome.changes.append(message)
        self._outcome.save(self._folder)

    def _run(self, run: Any, command: Any, options: Any, arguments: list[str]) -> Any:
        if "legacy-resolver" in options.deprecated_features_enabled:
            fail("pip's legacy resolver cannot keep torch. Remove --use-deprecated.")
        self._options, self._outcome.dry_run = options, options.dry_run
        self._configured_index = command.parser.get_default_values().index_url
        return run(command, options, arguments)

    # Requirements

    def _resolve(self, resolve: Any, resolver: Any, roots: list[Any], *args: Any, **kw: Any) -> Any:
        finder = resolver.factory._finder
        self._drop_cuda_indexes(finder)
        roots = [new for root in roots if (new := self._root(root, finder)) is not None]
        try:
            chosen = resolve(resolver, roots, *args, **kw)
        except Exception:
            self._summarize(lambda parent: parent is None)
            raise
        # The resolver also looks at releases that it then passes over.
        winners = list(resolver._result.mapping.values())
        self._summarize(lambda parent: parent is None or parent in winners)
        self._check_choice(chosen, {winner.project_name for winner in winners}, resolver.factory)
        return chosen

    def _drop_cuda_indexes(self, finder: Any) -> None:
        indexes = finder.index_urls
        for url in [url for url in indexes if self._rules.is_cuda_index(url)]:
            usual = [self._configured_index, _PYPI]
            fallback = next(index for index in usual if not self._rules.is_cuda_index(index))
            position = indexes.index(url)
            indexes[position : position + 1] = [fallback] if position == 0 else []
            self._tell(f"{url}: not used, since this index serves CUDA builds")

    def _root(self, root: Any, finder: Any) -> Any:
        if not root.match_markers():
            return root
        if root.link:
            what, need = root.link.url, requirements.need_at(root.link.url, root.name)
        else:
            what = f"{root.name}{root.specifier}"
            need = requirements.Need(packages.canonical(root.name), str(root.specifier))
        change = self._rules.change_for(need)
        if change is None:
            return root
        if not root.constraint:
            self._made.append(_Made(what, change))
        if change.instead is None:
            return None
        new = _pip("req.constructors:install_req_from_line")(
            change.instead, root.comes_from, constraint=root.constraint
        )
        new.user_supplied, new.hash_options = root.user_supplied, root.hash_options
        if root.hash_options and new.name in self._rules.stand_ins:
            if wheel := self._wheel(finder, new.name, str(new.specifier)):
                new.hash_options = {"sha256": [hashlib.sha256(wheel.read_bytes()).hexdigest()]}
        return new

    def _dependencies(self, get: Any, provider: Any, candidate: Any) -> list[Any]:
        self._parent = candidate
        return list(get(provider, candidate))

    def _dependency(
        self, nothing: Any, make: Any, factory: Any, text: str, *args: Any, **kwargs: Any
    ) -> Any:
        parent = self._parent
        need = requirements.parse(text)
        change = need and self._rules.change_for(need)
        if not change:
            return make(factory, text, *args, **kwargs)
        if not change.met or self._options.force_reinstall or self._options.ignore_installed:
            self._made.append(_Made(text.partition(";")[0].strip(), change, parent))
        return make(factory, change.instead, *args, **kwargs) if change.instead else nothing

    def _summarize(self, counts: Callable[[Any], bool]) -> None:
        for what, change, parent in self._made:
            if counts(parent):
                origin = f" (for {parent.project_name} {parent.version})" if parent else ""
                if change.missing and _without_passwords(what) not in self._outcome.missing:
                    self._outcome.missing.append(_without_passwords(what))
                self._tell(f"{what}{origin}: {change.reason}")

    def _check_choice(self, chosen: Any, names: set[str], factory: Any) -> None:
        options = self._options
        if options.target_dir or options.prefix_path or options.root_path:
            return
        for name in self._rules.kept.keys() & chosen.requirements.keys():
            # A repository need not be named after the package in it. A folder is the user's own.
            if not chosen.requirements[name].link.is_existing_dir():
                del chosen.requirements[name]
                self._tell(f"{name}: kept {self._rules.kept[name]}, which the backend depends on")
        satisfied = (self._rules.stand_ins & names) - chosen.requirements.keys()
        if not options.dry_run:
            self._outcome.in_the_way = sorted(satisfied - _choice.installed_by_pip().keys())
        self._outcome.save(self._folder)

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
        change = need and self._rules.change_for(need)
        # A stand-in's version is the resolver's business, apart from a tag such as +cu118.
        return bool(change and need and (need.name not in self._rules.stand_ins or "+" in text))

    # Stand-ins

    def _best_candidate(self, find: Any, finder: Any, *args: Any, **kwargs: Any) -> Any:
        self._specifier = str(kwargs.get("specifier") or "")
        return find(finder, *args, **kwargs)

    def _all_candidates(self, find: Any, finder: Any, project_name: str) -> Any:
        name = packages.canonical(project_name)
        if name not in self._rules.stand_ins:
            return find(finder, project_name)
        wheel = self._wheel(finder, name, self._specifier)
        if wheel is None:
            return []
        link = _pip("models.link:Link")(wheel.as_uri())
        return [
            _pip("models.candidate:InstallationCandidate")(name, wheel.name.split("-")[1], link)
        ]

    def _wheel(self, finder: Any, name: str, specifier: str) -> Path | None:
        stand_in = packages.stand_in_for_distribution(name)
        assert stand_in is not None
        version = wheels.version_for(specifier, _choice.version_of(stand_in.name))
        # The stand-in itself needs none of these, so one that cannot be had stops nothing.
        requires = [needed for needed in stand_in.requires if finder.find_all_candidates(needed)]
        return wheels.write(self._folder, name, stand_in, version, requires) if version else None

    # Builds

    def _prepare(self, prepare: Any, preparer: Any, req: Any, *args: Any, **kwargs: Any) -> Any:
        self._builds.needed_cuda = False
        self._builds.projects.append(req)
        known_as = packages.canonical(req.name) if req.name else req.link.url
        try:
            return prepare(preparer, req, *args, **kwargs)
        except Exception:
            if self._builds.needed_cuda and known_as not in self._outcome.unbuildable:
                self._outcome.unbuildable.append(known_as)
                self._outcome.save(self._folder)
            raise

    def _pyproject(self, load: Any, req: Any) -> None:
        load(req)
        if req.pyproject_requires:
            req.pyproject_requires = self._for_build(req, req.pyproject_requires)

    def _backend_requires(self, get: Any, distribution: Any) -> list[str]:
        return self._for_build(distribution.req, get(distribution))

    def _for_build(self, req: Any, texts: Iterable[str]) -> list[str]:
        """A build borrows the installed torch, and would otherwise download a CUDA one."""
        wanted = []
        for text in texts:
            need = requirements.parse(text)
            change = need and self._rules.change_for(need)
            if not change or change.missing:
                wanted.append(text)
            elif not change.met:
                self._tell(f"{text} (to build {req.name or req.link.url}): {_NOT_FOR_BUILDS}")
        return wanted

    def _subprocess(self, call: Any, *args: Any, **kwargs: Any) -> Any:
        return self._builds.run(call, args, kwargs)


def main(folder: str, arguments: list[str]) -> int:
    try:
        options, rest = _pip("cli.main_parser:create_main_parser")().parse_args(arguments)
        if getattr(options, "python", None):  # pip would start afresh there, without the hooks
            fail("--python is not supported. Install cudashim in that environment, and run it.")
        if rest[:1] == ["install"]:
            _Hooks(Path(folder)).apply()
    except (ImportError, AttributeError) as error:
        version = import_module("pip").__version__
        fail(f"pip {version} is not supported ({error}). Install a pip from 22.3 to 26.3.")
    return int(_pip("cli.main:main")(arguments))
