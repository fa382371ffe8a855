"""Hooks on pip's search for files. They see what the sources list, and change what pip is offered.

No source is ever added or dropped, so a package comes only from where plain pip would get it.
"""

from __future__ import annotations

import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from ..._catalog import distributions, packages
from ..._provided import _choice
from .. import releases, requirements
from ..releases import File, Release
from ..requirements import Need
from . import wheels
from .choices import Chooser
from .private import pip, wrap
from .rules import Rules

_Offer = tuple[Any, Any]  # a version, and the partial function that fetches that candidate


def _source_of(link: Any) -> str:
    return str(link.comes_from or link.url.rpartition("/")[0])


class Index:
    # These are set once pip has read the requirements.
    finder: Any
    hashed = False
    rules: Rules
    chooser: Chooser | None = None

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._uploaded: dict[str, str] = {}  # by URL
        self._links: dict[str, list[Any]] = defaultdict(list)
        self._specifier = ""
        self.ordered: set[str] = set()  # the packages that were not offered newest first
        self.set_aside: dict[str, str] = {}  # for each package, a build that is for another torch
        self.without_extras: set[str] = set()  # stand-ins that must bring nothing unchecked along
        self.unreachable = False  # a source did not answer
        self.releases = functools.cache(self._releases)

    def apply(self) -> None:
        finder = pip("index.package_finder:PackageFinder")
        self._find_all = finder.find_all_candidates
        wrap(finder, "find_best_candidate", self._best_candidate)
        wrap(finder, "find_all_candidates", self._all_candidates)
        wrap(finder, "evaluate_links", self._evaluate_links)
        wrap(pip("index.collector"), "_handle_get_simple_fail", self._failed_page)
        for name in ("from_json", "from_element"):
            wrap(pip("models.link:Link"), name, self._link)
        wrap(pip("resolution.resolvelib.factory:Factory"), "_iter_found_candidates", self._found)

    # What is listed

    def _link(self, make: Any, fields: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        """Before 26, pip drops the upload time."""
        link = make(fields, *args, **kwargs)
        if link and (time := fields.get("upload-time") or fields.get("data-upload-time")):
            self._uploaded[link.url] = time
        return link

    def _evaluate_links(self, evaluate: Any, finder: Any, link_evaluator: Any, links: Any) -> Any:
        """The files for other Pythons, which pip drops here, show that a source is compiled."""
        links = list(links)
        self._links[packages.canonical(link_evaluator.project_name)] += links
        return evaluate(finder, link_evaluator, links)

    def _failed_page(self, log: Any, link: Any, reason: object, *args: Any, **kwargs: Any) -> None:
        """pip goes on as if the page were empty."""
        status = getattr(getattr(reason, "response", None), "status_code", None)
        self.unreachable |= status not in (403, 404)  # some stores answer 403 for what they lack
        log(link, reason, *args, **kwargs)

    def uploaded(self, link: Any) -> date | None:
        with contextlib.suppress(KeyError, ValueError, TypeError):
            return date.fromisoformat(self._uploaded[link.url][:10])
        return None

    def _releases(self, name: str) -> list[Release]:
        self._find_all(self.finder, name)
        formats = self.finder.format_control.get_allowed_formats(name)
        files = (
            File(
                link.filename,
                _source_of(link),
                self.uploaded(link),
                link.requires_python,
                link.is_yanked,
            )
            for link in self._links[name]
            if ("binary" if link.is_wheel else "source") in formats
        )
        return releases.listed(name, files)

    def offer(self, need: Need) -> str | None:
        """The URL of the file that plain pip would take, if there is any."""
        specifier = SpecifierSet(need.specifier)
        found = [
            (version, candidate.link.is_wheel, str(candidate.link.url))
            for candidate in self._find_all(self.finder, need.name)
            if releases.allows(specifier, version := releases.parse_version(candidate.version))
        ]
        return max(found)[-1] if found else None

    # Stand-ins, and torch's own builds

    def _best_candidate(self, find: Any, finder: Any, *args: Any, **kwargs: Any) -> Any:
        self._specifier = str(kwargs.get("specifier") or "")
        return find(finder, *args, **kwargs)

    def _all_candidates(self, find: Any, finder: Any, project_name: str) -> list[Any]:
        name = packages.canonical(project_name)
        if name in self.rules.stand_ins:
            wheel = self.stand_in_wheel(name, self._specifier)
            if wheel is None:
                return []
            candidate = pip("models.candidate:InstallationCandidate")
            return [
                candidate(name, wheel.name.split("-")[1], pip("models.link:Link")(wheel.as_uri()))
            ]
        fitting = []
        for candidate in find(finder, project_name):
            if self.rules.is_for_another_torch(name, str(candidate.version)):
                self.set_aside[name] = "+" + str(candidate.version).partition("+")[2]
            else:
                fitting.append(candidate)
        return fitting

    def stand_in_wheel(self, name: str, specifier: str) -> Path | None:
        stand_in = packages.stand_in_for_distribution(name)
        assert stand_in is not None
        version = wheels.version_for(specifier, _choice.version_of(stand_in.name))
        # The stand-in itself needs none of these, so one that cannot be had stops nothing.
        wanted = () if name in self.without_extras else stand_in.requires
        requires = [needed for needed in wanted if self.offer(Need(needed))]
        return wheels.write(self._folder, name, stand_in, version, requires) if version else None

    # The order of the rest

    def is_ordinary(self, name: str) -> bool:
        """Whether its release is free to follow a date. torchtext was once plain Python."""
        follows_torch = distributions.goes_with_torch(name) and name != "torchtext"
        return not (follows_torch or name in self.rules.kept or name in self.rules.stand_ins)

    def is_plain(self, need: Need) -> bool:
        """Whether it is a name for the index, with which neither torch nor CUDA has to do."""
        return not need.location and self.is_ordinary(need.name) and not self.rules.concern(need)

    def _found(
        self, find: Any, factory: Any, ireqs: Sequence[Any], specifier: Any, *args: Any, **kw: Any
    ) -> Any:
        found = find(factory, ireqs, specifier, *args, **kw)
        name = packages.canonical(ireqs[0].req.name) if ireqs else ""
        chooser = self.chooser
        if not name or chooser is None or self.hashed or not self.is_ordinary(name):
            return found
        texts = [str(specifier), *(str(ireq.req.specifier) for ireq in ireqs)]
        wanted = requirements.specifier_set(",".join(texts))
        offers = found._get_infos
        found._get_infos = lambda: self._in_order(chooser, name, wanted, offers())
        if found._installed and chooser.must_look_again(name):
            first = next(found._get_infos(), None)
            if first and first[0] != found._installed.version:
                found._installed = None
        return found

    def _in_order(
        self, chooser: Chooser, name: str, wanted: SpecifierSet, offers: Iterable[_Offer]
    ) -> Iterator[_Offer]:
        order = chooser.order(name, wanted)
        if order is not None:
            self.ordered.add(name)
            by_version = defaultdict(list)
            for offer in offers:
                by_version[releases.parse_version(offer[0])].append(offer)
            offers = [
                (given, fetch)
                for release in order
                for given, fetch in by_version[release.version]
                if _source_of(fetch.keywords["link"]) in release.sources
            ]
        for given, fetch in offers:
            version = releases.parse_version(given)
            if version and chooser.rejects(name, version):
                continue
            if version and order is not None:
                fetch = functools.partial(self._fetch, chooser, name, version, fetch)
            yield given, fetch

    def _fetch(self, judge: Chooser, name: str, version: Version, fetch: Any) -> Any:
        """pip's candidate, or None, which makes it go on to the next."""
        candidate = fetch()
        if candidate is None:
            return None
        texts = getattr(candidate, "base", candidate).dist.iter_dependencies()
        needs = filter(None, (requirements.parse(str(text)) for text in texts))
        plain = filter(self.is_plain, needs)
        filename = fetch.keywords["link"].filename
        return candidate if judge.accepts(name, version, filename, plain) else None
