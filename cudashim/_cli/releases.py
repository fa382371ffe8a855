"""Which releases of a package can be installed here, told from an index's list of files alone.

Nothing is downloaded or built: finding out by compiling an old NumPy takes minutes.
"""

from __future__ import annotations

import functools
import platform
import re
from collections import defaultdict
from collections.abc import Iterable
from datetime import date
from typing import NamedTuple

from packaging import tags
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from .._catalog import distributions, packages

_WHEEL = re.compile(r"([^-]+)-([^-]+)(?:-\d[^-]*)?-([^-]+-[^-]+-[^-]+)\.whl")
_SOURCE = re.compile(r"(.+)-(\d.*?)\.(?:tar\.gz|tar\.bz2|tgz|zip)")


class File(NamedTuple):
    """One entry of an index's page for a package."""

    name: str
    source: str = ""  # the page or folder that lists it
    uploaded: date | None = None
    requires_python: str | None = None
    yanked: bool = False


class Release(NamedTuple):
    version: Version
    uploaded: date | None
    sources: frozenset[str]
    obstacle: str | None  # why it cannot be installed here, worded to follow the version
    has_file: bool  # pip has something to try, if only a source that would need compiling
    withdrawn: bool  # yanked, a pre-release or 0.0.0: fit only for those who ask for it by number


def parse_version(text: object) -> Version | None:
    """None for a version from before the standard."""
    try:
        return Version(str(text))
    except InvalidVersion:
        return None


def allows(specifier: SpecifierSet, version: Version | None) -> bool:
    return version is not None and specifier.contains(version, prereleases=True)


@functools.cache
def _supported_tags() -> frozenset[tags.Tag]:
    return frozenset(tags.sys_tags())


@functools.cache
def _runs_here(wheel_tag: str | None, requires_python: str | None) -> bool:
    try:
        if wheel_tag and _supported_tags().isdisjoint(tags.parse_tag(wheel_tag)):
            return False
    except ValueError:  # PyPI has wheels with tags such as `py36+`
        return False
    try:
        python = Version(platform.python_version().rstrip("+"))
        return allows(SpecifierSet(requires_python or ""), python)
    except InvalidSpecifier:
        return True  # as pip has it


def listed(project: str, files: Iterable[File]) -> list[Release]:
    """The releases that a list of files holds, lowest first."""
    project = packages.canonical(project)
    by_version: dict[Version, list[tuple[File, str | None]]] = defaultdict(list)
    for file in files:
        wheel = _WHEEL.fullmatch(file.name)
        match = wheel or _SOURCE.fullmatch(file.name)
        if match and packages.canonical(match[1]) == project:
            if version := parse_version(match[2].replace("_", "-")):
                by_version[version].append((file, wheel[3] if wheel else None))
    releases = []
    compiled = False  # a release without wheels is taken to be like the next one that has some
    for version, entries in sorted(by_version.items(), reverse=True):
        if wheel_tags := [tag for _, tag in entries if tag]:
            compiled = not any(tag.endswith("-any") for tag in wheel_tags)
        usable = [tag for file, tag in entries if _runs_here(tag, file.requires_python)]
        obstacle = None
        if not usable:
            obstacle = "has no build for this Python on this platform"
        elif compiled and not any(usable) and project not in distributions.OPTIONALLY_COMPILED:
            obstacle = "has no wheel for this Python on this platform"
        uploaded = min((file.uploaded for file, _ in entries if file.uploaded), default=None)
        sources = frozenset(file.source for file, _ in entries)
        is_placeholder = not any(version.release)  # 0.0.0, uploaded only to hold the name
        is_yanked = all(file.yanked for file, _ in entries)
        withdrawn = version.is_prerelease or is_yanked or is_placeholder
        releases.append(Release(version, uploaded, sources, obstacle, bool(usable), withdrawn))
    return releases[::-1]


def matching(specifier: SpecifierSet, releases: list[Release]) -> list[Release]:
    """Those that a requirement allows. Withdrawn ones count only if it allows no other."""
    allowed = [release for release in releases if allows(specifier, release.version)]
    return [release for release in allowed if not release.withdrawn] or allowed


def can_be_installed(specifier: SpecifierSet, releases: list[Release]) -> bool:
    return any(release.obstacle is None for release in matching(specifier, releases))


def of_the_day(day: date, releases: list[Release]) -> Release | None:
    """What pip would have chosen on that day. None if the package is younger."""
    return next((r for r in reversed(releases) if r.uploaded and r.uploaded <= day), None)


def outward_from(start: Version, releases: list[Release]) -> list[Release]:
    """The order in which to try releases: `start` and later ones first, then the earlier ones.

    Each try is a download, and a series seldom mends what its first releases lack. So after the two
    nearest comes only the last release of each series, and the others wait until the end.
    """
    later = [release for release in releases if release.version >= start]
    earlier = [release for release in reversed(releases) if release.version < start]
    last_of_series = {release.version.release[:2]: release for release in later}
    return list(dict.fromkeys([*later[:2], *last_of_series.values(), *earlier, *later]))
