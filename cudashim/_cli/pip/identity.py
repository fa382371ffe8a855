"""Whether a requirement means the package that a stand-in replaces, or another of the same name."""

from __future__ import annotations

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.specifiers import SpecifierSet

from ..._catalog import distributions
from ..._catalog.packages import StandIn
from .. import releases
from ..requirements import Need, without_build_tags
from . import wheels

# In the owner or the file name of a vendor's own port.
_PORT = re.compile(r"(?<![a-z])(ascend|cambricon|moorethreads|habanaai|npu|mlu|musa|xpu)(?![a-z])")
_FILE = re.compile(r"[\w.-]+?-(\d[^-]*?)(?:-.+\.whl|\.tar\.gz|\.zip)")
_PYPI_FILES = "files.pythonhosted.org"


def _last_parts(location: str) -> list[str]:
    """The owner and the name of a repository, or the folder and the name of a file."""
    path = unquote(urlsplit(location).path).lower().rstrip("/")
    path = re.split(r"/archive/|@", path)[0]
    return re.split(r"[/:]", path)[-2:]


def is_port(location: str) -> bool:
    return bool(_PORT.search("/".join(_last_parts(location))))


def has_its_source(stand_in: StandIn, folder: Path) -> bool:
    return any((folder / path).exists() for path in distributions.ORIGINALS[stand_in.name].paths)


def is_its_file(name: str, url: str) -> bool:
    """Whether a wheel or a source archive is the original's, by its name."""
    filename = _last_parts(url)[-1]
    match = _FILE.fullmatch(filename)
    version = releases.parse_version(match[1]) if match else None
    if version is None or is_port(filename):
        return False
    if version.local:  # a tag such as +cu118torch2.1 is NVIDIA's, and any other a vendor's
        return bool(re.search(r"cu\d", version.local))
    if name == "apex" and filename.endswith("-any.whl"):
        return False  # NVIDIA publishes no apex, and one that needs no CUDA needs no stand-in
    if name not in ("apex", "sageattention") and urlsplit(url).hostname == _PYPI_FILES:
        return True
    return releases.allows(SpecifierSet(distributions.NUMBERING.get(name, "")), version)


def is_at(name: str, stand_in: StandIn, location: str) -> bool:
    """Whether a URL is the original's. A fork is known only by its source, once pip has that."""
    *owner, last = _last_parts(location)
    if _FILE.fullmatch(last):
        return is_its_file(name, location)
    return not set(owner).isdisjoint(distributions.ORIGINALS[stand_in.name].owners)


def is_meant_by(need: Need, offer: str | None) -> bool:
    """Whether a name means the original. `offer` is the file that plain pip would take for it."""
    # PyPI's apex is a toolkit for Pyramid, last released in 2013, which few mean by the bare name.
    is_pyramid_s = need.name == "apex" and bool(re.search(r"/apex-0\.9\.\d+a?dev", offer or ""))
    if offer and not is_pyramid_s:
        return is_its_file(need.name, offer)
    numbering = distributions.NUMBERING.get(need.name, "")
    both = ",".join(filter(None, (without_build_tags(need.specifier), numbering)))
    return wheels.version_for(both, "0") is not None and not is_port(need.specifier)
