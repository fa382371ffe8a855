"""Requirement lines and files, read without running or fetching anything."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import parse_qs, unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from .._catalog import packages

_ARCHIVE = re.compile(r"(.+?)(?:-(\d[^-]*)(?:-.+)?)?\.(?:whl|zip|tar\.gz)")
_OPTION = re.compile(r"(--[\w-]+|-\w)[\s=]*(.*)")


class Need(NamedTuple):
    """One requirement, however it was spelt."""

    name: str  # canonical. For a URL or a path with no name, that of its repository or folder.
    specifier: str = ""  # such as "==2.1.0+cu118". A wheel's name or a git tag gives one too.
    location: str | None = None  # its URL or path
    marker: str | None = None


class Line(NamedTuple):
    number: int
    text: str  # without its comment
    need: Need | None = None
    option: str | None = None  # such as "-r" or "--index-url"; the caller follows includes
    value: str | None = None


def _pin(version: str | None) -> str:
    try:
        return f"=={Version(version or '')}"
    except InvalidVersion:
        return ""


def need_at(location: str, name: str | None = None) -> Need:
    """What a wheel's URL, a git URL or a path holds, as far as its spelling tells."""
    address, _, fragment = location.partition("#")
    fields = {key: values[0] for key, values in parse_qs(fragment).items()}
    path = unquote(address.partition("?")[0]).replace("\\", "/").rstrip("/")
    version = None
    if path.startswith("git+") and (match := re.fullmatch(r"(.*?//[^/]*/.*?)@(.+)", path)):
        path = match[1]
        version = match[2] if re.match(r"v\d|\d+\.", match[2]) else None  # not a commit's hash
    found = path.rpartition("/")[2].removesuffix(".git")
    if match := re.search(r"([^/]+)/archive/(?:.+/)?(.+)\.(?:zip|tar\.gz)$", path):
        found, version = match[1], match[2] if "." in match[2] else None
    elif match := _ARCHIVE.fullmatch(found):
        found, version = match[1], match[2]
    name = packages.canonical((name or fields.get("egg") or found).partition("[")[0])
    if name in ("flash-attention", "flash-attn") and fields.get("subdirectory") == "hopper":
        name = "flash-attn-3"
    return Need(name, _pin(version), location)


def parse(text: str) -> Need | None:
    """None for text that is no requirement."""
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        location, _, marker = (part.strip() for part in text.partition("; "))
        if not re.search(r"[/\\]|^\.|\.(whl|zip|gz)$", location):
            return None
        return need_at(location)._replace(marker=marker or None)
    if requirement.url:
        need = need_at(requirement.url, requirement.name)
    elif _ARCHIVE.fullmatch(requirement.name):
        need = need_at(requirement.name)
    else:
        need = Need(packages.canonical(requirement.name), str(requirement.specifier))
    return need._replace(marker=str(requirement.marker) if requirement.marker else None)


def lines_of(text: str) -> Iterator[Line]:
    """The lines of a requirements file that say something, with continuations joined."""
    pending, first = "", 0
    for number, raw in enumerate([*text.removeprefix("\ufeff").splitlines(), ""], 1):
        first = first or number
        if raw.endswith("\\") and not raw.lstrip().startswith("#"):
            pending += raw[:-1]
            continue
        line = re.sub(r"(^|\s)#.*", "", pending + raw).strip()
        if option := _OPTION.fullmatch(line):
            editable = option[1] in ("-e", "--editable")
            yield Line(first, line, parse(option[2]) if editable else None, option[1], option[2])
        elif line:
            yield Line(first, line, parse(re.split(r"\s--", line)[0].strip()))
        pending, first = "", 0


def without_build_tags(specifier: str) -> str:
    """`==2.1.0` for `==2.1.0+cu118`."""
    return re.sub(r"\+[\w.]+", "", specifier)


def is_exact(specifier: str) -> bool:
    """Whether it names one release. Conda's `=1.18.1`, which is `==1.18.1.*`, is meant to."""
    exact = r"===?([^*]+|(\d+\.){3,}\*)"
    return any(re.fullmatch(exact, clause.strip()) for clause in specifier.split(","))


def specifier_set(text: str) -> SpecifierSet:
    """Without any clause from before the standard, such as `>=1.*`, which pip 23 still takes."""
    valid = SpecifierSet()
    for clause in text.split(","):
        with contextlib.suppress(InvalidSpecifier):
            valid &= SpecifierSet(clause)
    return valid


def extras_in(text: str) -> set[str]:
    match = re.match(r"\s*[\w.-]+\s*\[(.*?)\]", text)
    return set(re.findall(r"[\w.-]+", match[1])) if match else set()
