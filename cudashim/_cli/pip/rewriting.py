"""Each requirement on its way to the resolver: the user's first, then the packages' own."""

from __future__ import annotations

import hashlib
from collections.abc import Collection
from typing import Any, NamedTuple

from ..._catalog import conda_names, packages
from .. import releases, requirements
from ..requirements import Need
from . import messages
from .choices import NUMPY_1
from .index import Index
from .outcome import Outcome
from .private import pip
from .rules import Change


class Made(NamedTuple):
    what: str
    change: Change
    parent: Any = None  # the candidate that asked for it; None for the user
    moved: str | None = None  # the package, if the change is a move, whose end is not known yet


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


class Rewriter:
    """One serves for one attempt at resolving."""

    def __init__(
        self, outcome: Outcome, index: Index, conda_lines: Collection[tuple[str, int]]
    ) -> None:
        self._outcome, self._index, self._conda_lines = outcome, index, conda_lines
        self._rules, self._chooser = index.rules, index.chooser
        self._refusals: list[str] = []
        self.made: list[Made] = []
        self.direct: dict[str, Need] = {}  # what the user asked for by name

    # The user's requirements

    def roots(self, roots: list[Any]) -> list[Any]:
        changed = [self._root(root) for root in roots]
        self._stop_for_refusals()
        for name, limit in self._outcome.lessons.limits.items():
            changed.append(pip("req.constructors:install_req_from_line")(name + limit.value))
            self.made.append(Made(name + limit.value, Change(f"added, since {limit.reason}")))
        return [root for root in changed if root is not None]

    def _stop_for_refusals(self) -> None:
        if self._refusals:
            self._outcome.failure = (
                f"{'; '.join(self._refusals)}. What has a hash is never replaced, so nothing was "
                "installed. Change the release and its hash there, or remove the line."
            )
            raise pip("exceptions:InstallationError")("A file that has a hash cannot be used.")

    def _root(self, root: Any) -> Any:
        if not root.match_markers():
            return root
        need = _need_of(root)
        if root.constraint and self._index.is_plain(need):  # a limit, which nothing may move
            if self._chooser:
                self._chooser.hold(need.name, need.specifier)
            return root
        hashed = self._outcome.hashed or _has_hash(need)
        change = self._rules.change_for(need, hashed) or self._conda_change(root, need)
        move = None if change else self._move(need, root.extras, is_firm=True)
        change = change or move
        if not root.constraint and not need.location and (change is None or change.instead):
            self.direct[need.name] = need
        if change is None:
            return root
        if hashed and self._is_unchecked(change):
            fitting = "a later one" if change.instead == need.name else change.instead
            why = move.reason if move else f"the installed torch goes with {fitting}"
            self._refusals.append(f"{messages.described(root)} cannot be used, since {why}")
        elif not root.constraint:
            what = root.link.url if root.link else f"{root.name}{root.specifier}"
            self.made.append(Made(what, change, moved=need.name if move else None))
        return self._replacement(root, change.instead, hashed) if change.instead else None

    def _is_unchecked(self, change: Change) -> bool:
        """Whether it brings another file from outside. A stand-in's is ours, and has no code."""
        need = requirements.parse(change.instead or "")
        return need is not None and need.name not in self._rules.stand_ins

    def _replacement(self, root: Any, text: str, hashed: bool) -> Any:
        new = pip("req.constructors:install_req_from_line")(
            text, root.comes_from, constraint=root.constraint
        )
        new.user_supplied, new.hash_options = root.user_supplied, root.hash_options
        if hashed and new.name in self._rules.stand_ins:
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
        if releases.matching(specifier, listed) or self._index.unreachable:
            return None
        if listed and need.name in map(packages.canonical, conda_names.RENAMED.values()):
            return Change("unpinned, since only conda has that release", need.name)
        return Change("left out, since only conda has it")

    def _move(self, need: Need, extras: Collection[str], is_firm: bool) -> Change | None:
        chooser = self._chooser
        if chooser is None or not self._index.is_plain(need):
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

    def dependency(self, parent: Any, text: str) -> str | None:
        """What pip gets in place of one of a candidate's requirements."""
        need, chooser = requirements.parse(text), self._chooser
        if need is None or need.name == parent.project_name:
            return text
        what, move = text.partition(";")[0].strip(), None
        change = self._rules.change_for(need, _has_hash(need))
        if change and _has_hash(need) and self._is_unchecked(change):
            self._refusals.append(f"{what}, in {parent.project_name}, is for another torch")
            self._stop_for_refusals()
        if change is None and chooser and not self._outcome.hashed:
            is_firm = _is_project(parent) or chooser.is_pinned(parent.project_name)
            change = move = self._move(need, requirements.extras_in(text), is_firm)
        if change:
            self.made.append(Made(what, change, parent, need.name if move else None))
        instead = change.instead if change else text
        if instead and not need.location and _is_project(parent):
            self.direct.setdefault(need.name, need)
        if instead and need.name == "numpy" and not need.location and self._needs_numpy_1(parent):
            clauses = (requirements.parse(instead) or need).specifier, NUMPY_1.specifier
            return "numpy" + ",".join(filter(None, clauses))
        return instead

    def _needs_numpy_1(self, parent: Any) -> bool:
        chooser, link = self._chooser, parent.source_link
        version = releases.parse_version(parent.version)
        if chooser is None or link is None or version is None or self._outcome.hashed:
            return False
        if not chooser.predates_numpy_2(parent.project_name, version, link.filename):
            return False
        return chooser.ask_for_numpy_1(f"{parent.project_name} {version}")

    # Conflicts

    def loosen_a_pin(self, causes: Collection[Any]) -> bool:
        """End a conflict that is our doing, or that the pip of an old checkout's day let pass.

        The older side gives way: the pin itself if it is too low, else a pin that holds it down.
        """
        chooser, outcome = self._chooser, self._outcome
        if not chooser or outcome.hashed or not (outcome.day or chooser.moves) or len(causes) < 2:
            return False
        lookups = (cause.requirement.get_candidate_lookup()[1] for cause in causes)
        demands = [_need_of(lookup) for lookup in lookups if lookup]
        too_low = [need.name for need in demands if chooser.is_above_pin(need)]
        askers = [cause.parent.project_name for cause in causes if cause.parent]
        reason = " and ".join(
            f"{cause.parent.project_name if cause.parent else 'the list'} needs "
            f"{str(cause.requirement).partition(';')[0]}"
            for cause in causes
        )
        pins = [self.direct[name] for name in (*too_low, *askers) if name in self.direct]
        return any(chooser.loosen(pin, reason) for pin in pins)

    def is_overruled(self, text: str) -> bool:
        need = requirements.parse(text)
        if need and self._chooser and need.name in self._chooser.moves:
            return True
        change = need and self._rules.change_for(need)
        # A stand-in's version is the resolver's business, apart from a tag such as +cu118.
        return bool(change and need and (need.name not in self._rules.stand_ins or "+" in text))
