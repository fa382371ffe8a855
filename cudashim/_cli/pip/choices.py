"""Which releases pip is offered, and in what order. pip still resolves; this knows nothing of it.

Two things differ from pip's newest-first. A pin that cannot be installed here is *moved*: it gets
a new bound, and its releases are tried nearest first. An unpinned requirement of an old checkout is
*dated*: its releases are tried outward from the one of that day.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import date
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from ..._catalog import distributions
from .. import releases
from ..releases import Release, allows
from ..requirements import Need, is_exact
from .outcome import Bound, Outcome, Pick

# An extension that was built before NumPy 2's first candidate cannot load beside NumPy 2.
NUMPY_2_DAY = date(2024, 3, 30)
NUMPY_1 = Need("numpy", "<2")


class Restart(Exception):
    """The requirements have changed, so the resolver must begin again."""


class Move(NamedTuple):
    specifier: str  # in place of the pin
    pinned: Release
    reason: str


class Chooser:
    def __init__(
        self,
        outcome: Outcome,
        needed: dict[str, list[Bound]],
        listing: Callable[[str], list[Release]],
    ) -> None:
        """`needed` holds the bounds that torch sets, and `listing` gives a package's releases."""
        self._outcome, self._lessons = outcome, outcome.lessons
        self._day, self._needed, self._listing = outcome.day, needed, listing
        self._loosened: dict[str, str] = {}  # pins that give way to a conflict, with the reason
        self._passed_over: dict[str, Bound] = {}  # the highest release that was too old
        self._too_new: dict[str, Version] = {}
        self._first_asked: dict[str, date] = {}  # the day of the release that brought a package in
        self._built_for_numpy_1: str | None = None
        self.without_times: set[str] = set()
        self.begin()

    def begin(self) -> None:
        """Forget the requirements that an abandoned attempt had met."""
        self.moves: dict[str, Move] = {}
        # What the user asks for, or a release that the user pinned. No choice of ours can lift it.
        self._firm: dict[str, SpecifierSet] = defaultdict(SpecifierSet)

    def hold(self, name: str, specifier: str) -> None:
        self._firm[name] &= SpecifierSet(specifier)

    def is_pinned(self, name: str) -> bool:
        return is_exact(str(self._firm[name]))

    # What cannot be installed

    def _broken_bound(self, name: str, version: Version) -> str | None:
        bounds = self._needed.get(name, ())
        return next((why for text, why in bounds if not allows(SpecifierSet(text), version)), None)

    def has_later(self, name: str, version: Version) -> bool:
        return any(
            release.version > version and release.has_file and not release.withdrawn
            for release in self._listing(name)
        )

    def _ruled_out(self, name: str, version: Version) -> str | None:
        """Why a release is of no use whatever its files are."""
        floor = self._lessons.floors.get(name)
        if floor and version <= Version(floor.value):
            if self.has_later(name, Version(floor.value)):
                return floor.reason
        return self._broken_bound(name, version)

    def obstacle(self, name: str, release: Release) -> str | None:
        own = f"{release.version} {release.obstacle}" if release.obstacle else None
        return self._ruled_out(name, release.version) or own

    def _installable(self, name: str, specifier: SpecifierSet) -> list[Release]:
        allowed = releases.matching(specifier, self._listing(name))
        return [release for release in allowed if not self.obstacle(name, release)]

    def _stays(self, name: str, specifier: SpecifierSet) -> bool:
        """Whether the release that was here at the start serves. If so, no index is asked."""
        version = releases.parse_version(self._outcome.before.get(name))
        if version is None or name in self._loosened or name in self._lessons.floors:
            return False
        return allows(specifier, version) and not self._broken_bound(name, version)

    # Pins

    def move_for(self, need: Need) -> Move | None:
        """Where a pin must go, if it cannot stay and has somewhere to go.

        A version that no source lists is not moved, and a pin moves only within the sources that
        list it. Else a private index that is down would hand the name to a public one.
        """
        name, specifier = need.name, SpecifierSet(need.specifier)
        if all(clause.operator in (">", ">=", "!=") for clause in specifier):
            return None
        if self._stays(name, specifier):
            return None
        allowed = releases.matching(specifier, self._listing(name))
        conflict = self._loosened.get(name)
        if not allowed or (not conflict and self._installable(name, specifier)):
            return None
        pinned = allowed[-1]
        others = [
            release
            for release in self._listing(name)
            if release.sources & pinned.sources and release.has_file and not release.withdrawn
            if not allows(specifier, release.version) and not self._ruled_out(name, release.version)
        ]
        # Compiling the pin is better than compiling another release, unless it has failed.
        could_compile = pinned.has_file and not self._ruled_out(name, pinned.version)
        ready = [release for release in others if not release.obstacle]
        pool = ready if could_compile else ready or others
        if later := [release for release in pool if release.version > pinned.version]:
            bound = f">={later[0].version.public}"
        elif pool and not could_compile and not self._lessons.floors.get(name):
            bound = f"<={pool[-1].version.public}"
        else:
            return None
        exclusions = [str(clause) for clause in specifier if clause.operator == "!="]
        reason = self.obstacle(name, pinned) or conflict or ""
        return Move(",".join([bound, *exclusions]), pinned, reason)

    def loosen(self, need: Need, reason: str) -> bool:
        """Let a pin give way to a conflict. False if it has, or cannot."""
        if need.name in self._loosened:
            return False
        self._loosened[need.name] = reason
        if self.move_for(need):
            return True
        del self._loosened[need.name]
        return False

    # Dates

    def _day_for(self, name: str) -> date | None:
        if name in distributions.NEVER_DATED or self.is_pinned(name):
            return None
        if peer := self._lessons.peers.get(name):
            pin = releases.parse_version(self._outcome.picks[peer].version)
            return next((r.uploaded for r in self._listing(peer) if r.version == pin), None)
        return self._day

    def _start(self, name: str, allowed: list[Release]) -> Release | None:
        """The release to try first, of those that pip allows. None for pip's own order."""
        if move := self.moves.get(name):
            return move.pinned
        day = self._day_for(name)
        if day is None or not allowed:
            return None
        # Only the sources of pip's own choice count. A stranger's package of the same name, on a
        # public index, may well be older than the user's on a private one.
        trusted = [release for release in allowed if release.sources & allowed[-1].sources]
        if allowed[-1].uploaded is None:
            self.without_times.add(name)
            return None
        start = releases.of_the_day(day, trusted)
        if releases.of_the_day(day, self._listing(name)) is None and name in self._first_asked:
            start = releases.of_the_day(self._first_asked[name], trusted)  # it is younger
        start = start or trusted[0]
        before = releases.parse_version(self._outcome.before.get(name))
        if before and start.version < before:  # a date never downgrades
            return next((release for release in trusted if release.version >= before), None)
        return start

    def order(self, name: str, specifier: SpecifierSet) -> list[Release] | None:
        """The releases to try, best first. None for pip's own order, less what `rejects`."""
        allowed = releases.matching(specifier, self._listing(name))
        start = self._start(name, allowed)
        if start is None:
            return None
        sources = (start if name in self.moves else allowed[-1]).sources
        trusted = [r._replace(sources=r.sources & sources) for r in allowed if r.sources & sources]
        ready = [r for r in trusted if not r.obstacle and not self._broken_bound(name, r.version)]
        pool = ready or ([r for r in trusted if r.has_file] if name in self.moves else [])
        return releases.outward_from(start.version, pool) or None

    def rejects(self, name: str, version: Version) -> bool:
        if name in self._too_new and version >= self._too_new[name]:
            return True
        if self._ruled_out(name, version):
            return True
        passed = self._passed_over.get(name)
        if passed is None or version > Version(passed.value):
            return False
        return self._can_go_above(name, Version(passed.value))

    def must_look_again(self, name: str) -> bool:
        """Whether pip may not simply settle for the installed release."""
        return name in self.moves or name in self._lessons.floors or name in self._lessons.peers

    # What a release of our choosing would bring with it

    def predates_numpy_2(self, name: str, version: Version, filename: str) -> bool:
        is_compiled = filename.endswith(".whl") and not filename.endswith("-any.whl")
        release = self._release(name, version) if is_compiled else None
        return bool(release and release.uploaded and release.uploaded < NUMPY_2_DAY)

    def _may_be_numpy_1(self) -> bool:
        """False where NumPy 2 is the user's own choice, pinned or installed."""
        firm = self._firm["numpy"]
        before = releases.parse_version(self._outcome.before.get("numpy"))
        if before and before.major >= 2 and allows(firm, before):
            return False
        return bool(self._installable("numpy", firm & NUMPY_1.specifier))

    def ask_for_numpy_1(self, asker: str) -> bool:
        if may := self._may_be_numpy_1():
            self._built_for_numpy_1 = asker
        return may

    def _release(self, name: str, version: Version) -> Release | None:
        return next((r for r in self._listing(name) if r.version == version), None)

    def _can_go_above(self, name: str, version: Version) -> bool:
        return any(r.version > version for r in self._installable(name, self._firm[name]))

    def _why_too_old(self, need: Need, is_dated: bool) -> str | None:
        """Why a release that has this requirement should give way to a later one."""
        name, specifier, firm = need.name, SpecifierSet(need.specifier), self._firm[need.name]
        if not specifier or self._stays(name, specifier & firm):
            return None
        allowed = releases.matching(specifier, self._listing(name))
        wanted = self._installable(name, firm)
        if not allowed or not wanted:
            return None
        highest = allowed[-1].version
        usable = [
            r for r in self._installable(name, specifier) if not self.rejects(name, r.version)
        ]
        if highest < wanted[0].version or (not usable and highest < wanted[-1].version):
            return f"needs {name}{specifier}, which cannot be installed with the rest"
        if is_dated and self._stays(name, firm) and highest < Version(self._outcome.before[name]):
            return f"would downgrade {name}"
        if is_dated and name in distributions.GUARDS and highest < wanted[-1].version:
            return f"would hold back {name}"
        return None

    def is_above_pin(self, need: Need) -> bool:
        specifier, firm = SpecifierSet(need.specifier), self._firm[need.name]
        if not specifier or not firm or self._stays(need.name, specifier & firm):
            return False
        allowed = releases.matching(specifier, self._listing(need.name))
        wanted = releases.matching(firm, self._listing(need.name))
        return bool(allowed and wanted) and allowed[0].version > wanted[-1].version

    def accepts(self, name: str, version: Version, filename: str, needs: Iterable[Need]) -> bool:
        """Judge a moved or dated release by its requirements, now that pip has read them.

        pip would meet them at any cost, or else download every other release before giving up.
        Raises Restart if another pin has to move for it.
        """
        needs = list(needs)
        is_dated = name not in self.moves
        release = self._release(name, version)
        reasons = [self._why_too_old(need, is_dated) for need in needs]
        if any(need.name == "numpy" for need in needs):
            if self.predates_numpy_2(name, version, filename) and not self._may_be_numpy_1():
                reasons.append("was built for NumPy 1")
        if (reason := next(filter(None, reasons), None)) and self._can_go_above(name, version):
            self._passed_over[name] = Bound(str(version), f"{version} {reason}")
            return False
        for need in filter(self.is_above_pin, needs):
            others = self._installable(name, self._firm[name])
            if any(r.version < version and not self.rejects(name, r.version) for r in others):
                self._too_new[name] = version
                return False
            pin = Need(need.name, str(self._firm[need.name]))
            if self.loosen(pin, f"{name} {version} needs {need.name}{need.specifier}"):
                raise Restart
        for need in needs:
            if release and release.uploaded:
                self._first_asked[need.name] = release.uploaded
        return True

    def pick(self, name: str, version: Version, was_ordered: bool) -> Pick:
        """Describe a release that pip has settled on."""
        release = self._release(name, version)
        uploaded = release.uploaded if release else None
        if name in self.moves:
            return Pick(str(version), uploaded, "moved")
        if self.is_pinned(name):
            return Pick(str(version), uploaded, "pinned")
        note = None
        if not was_ordered:
            if name == "numpy" and version.major < 2 and self._built_for_numpy_1:
                note = (
                    f"numpy: took {version}, since {self._built_for_numpy_1} was built for NumPy 1"
                )
            return Pick(str(version), uploaded, "newest", note)
        if self._can_go_above(name, version):
            note = f"{name}: took {version}, {self._why_dated(name, version)}"
        return Pick(str(version), uploaded, "dated", note)

    def _why_dated(self, name: str, version: Version) -> str:
        day = self._day_for(name)
        assert day is not None
        if peer := self._lessons.peers.get(name):
            return f"from the time of the pinned {peer}, since a newer one does not import"
        then = releases.of_the_day(day, releases.matching(self._firm[name], self._listing(name)))
        if then and then.version == version:
            return f"the release of {day}"
        failed = self._lessons.floors.get(name) or self._passed_over.get(name)
        why = failed.reason if failed else then and self.obstacle(name, then)
        return f"the nearest to {day} that fits" + (f", since {why}" if why else "")
