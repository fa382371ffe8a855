"""What `cudashim pip` will do with a requirement, as far as can be told with no index."""

from __future__ import annotations

import os
import re
import sys
from importlib import metadata
from urllib.parse import urlsplit

from packaging.markers import Marker
from packaging.version import Version

from ..._catalog import distributions, packages
from .. import releases, requirements
from ..requirements import Line, Need
from .findings import Finding

# Compiled packages, each with its first series to have wheels for Python 3.10, 3.11, 3.12, 3.13.
_FIRST_WHEELS = {
    "numpy": "1.21 1.23 1.26 2.1",
    "scipy": "1.7 1.9 1.11 1.14",
    "pandas": "1.3 1.5 2.1 2.2",
    "matplotlib": "3.5 3.6 3.7 3.9",
    "pillow": "8.3 9.2 10.0 10.4",
    "scikit-learn": "1.0 1.1 1.3 1.5",
    "scikit-image": "0.19 0.20 0.22 0.24",
    "h5py": "3.6 3.8 3.10 3.12",
    "numba": "0.55 0.57 0.59 0.61",
    "sentencepiece": "0.1.96 0.1.98 0.2 0.2.1",
    "tokenizers": "0.11 0.13 0.14 0.14",
}
# On PyPI these are placeholders that refuse to install, or nothing at all.
_NEVER_INSTALL = {
    "sklearn": "scikit-learn",
    "skimage": "scikit-image",
    "pil": "pillow",
    "cv2": "opencv-python",
    "yaml": "pyyaml",
    "pytorch": "",
    "pkg-resources": "",
    "python": "",
}
# These names of the standard library's are also real distributions.
_BACKPORTS = """argparse asyncio configparser dataclasses datetime importlib ipaddress pathlib
    statistics typing uuid"""


def _highest_allowed(need: Need) -> Version | None:
    clauses = requirements.specifier_set(requirements.without_build_tags(need.specifier))
    bounds = (c.version.rstrip(".*") for c in clauses if c.operator in ("==", "<=", "<"))
    return min(filter(None, map(releases.parse_version, bounds)), default=None)


def moved_pin(need: Need) -> Finding | None:
    """The finding for a pin that will not be installed as it stands, at line 0."""
    pin = f"{need.name}{need.specifier}"
    if need.name in ("torch", "torchvision", "torchaudio") and need.specifier:
        torch = Version(metadata.version("torch"))
        try:
            version: Version | None = Version(metadata.version(need.name))
        except metadata.PackageNotFoundError:
            version = Version(f"0.{torch.minor + 15}") if need.name == "torchvision" else torch
        if not releases.allows(requirements.specifier_set(need.specifier), version):
            to = "" if need.name == "torch" else "the release for "
            what = f"{pin} will be moved to {to}the installed torch, {torch}"
            return Finding("difference", what, "", 0)
    elif need.name in _FIRST_WHEELS and (highest := _highest_allowed(need)):
        first = _FIRST_WHEELS[need.name].split()[min(sys.version_info.minor, 13) - 10]
        if highest < Version(first):
            what = f"{pin} will be moved to {first} or later, since it has no wheel for this Python"
            return Finding("difference", what, "", 0)
    return None


def _is_missing_here(location: str, *folders: str) -> bool:
    address = urlsplit(location.strip('"'))
    if address.scheme not in ("", "file") or "$" in location:
        return False
    path = re.sub(r"\[.*\]$", "", address.path)
    return not any(os.path.exists(os.path.join(folder, path)) for folder in folders)


def why_it_fails(line: Line, file: str, folder: str) -> str:
    """Why pip, run in that folder, is sure to fail on a line of that file. Empty if it is not."""
    need, beside = line.need, os.path.dirname(file)
    if line.option in ("-r", "--requirement", "-c", "--constraint"):
        return "that file is missing" if _is_missing_here(line.value or "", beside) else ""
    if need is None:
        return "" if line.option else "pip cannot read it"
    if not applies_here(need) or packages.stand_in_for_distribution(need.name):
        return ""
    if need.location:
        is_kept = distributions.goes_with_torch(need.name)
        if not is_kept and _is_missing_here(need.location, folder):
            return "that path is not on this machine"
    if distributions.is_cuda_only(need.name) and not _is_installed(need.name):
        return "it needs CUDA"
    is_standard = need.name in sys.stdlib_module_names and need.name not in _BACKPORTS.split()
    if not need.location and (need.name in _NEVER_INSTALL or is_standard):
        return "PyPI has no such package to install"
    return ""


def substitute_for(need: Need | None) -> str | None:
    """The distribution that gives the same import as one that cannot be installed."""
    return need and (distributions.cpu_twin(need.name) or _NEVER_INSTALL.get(need.name) or None)


def _is_installed(name: str) -> bool:
    return any(metadata.distributions(name=name))


def applies_here(need: Need) -> bool:
    try:
        return not need.marker or Marker(need.marker).evaluate()
    except (ValueError, KeyError):
        return True
