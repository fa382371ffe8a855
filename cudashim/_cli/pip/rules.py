"""What becomes of each requirement, and why. This module knows nothing of pip."""

from __future__ import annotations

import re
from importlib import metadata
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from ..._backends import discovery
from ..._catalog import distributions, packages
from ..._provided import _choice, _real
from ..requirements import Need

_PLUGIN_GROUPS = ("torch.backends", discovery.ENTRY_POINT_GROUP)
_NUMBERED_AS_TORCH = ("torch-npu", "torch-musa", "torch-xla", "intel-extension-for-pytorch")
# In the owner or the file name of a vendor's own port, which must not give way to a stand-in.
_PORT = re.compile(r"(?<![a-z])(ascend|cambricon|moorethreads|habanaai|npu|mlu|musa|xpu)(?![a-z])")
_CUDA_INDEX = re.compile(r"https?://.*(torch|/whl).*/(cu\d+)/?")


class Change(NamedTuple):
    reason: str
    instead: str | None = None  # the requirement that pip gets in its place, if any
    missing: bool = False  # the user needs it, and cannot have it
    met: bool = False  # what is installed meets it, so that the user has what was asked for


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _kept() -> dict[str, str]:
    """torch, its companions and the vendor's plugin, as installed."""
    plugins = {packages.canonical(backend.plugin or "") for backend in discovery.known.values()}
    kept: dict[str, str] = {}
    for distribution in metadata.distributions():
        name = packages.canonical(distribution.metadata["Name"] or "?")
        is_plugin = name in plugins or any(
            entry.group in _PLUGIN_GROUPS for entry in distribution.entry_points
        )
        if is_plugin or distributions.goes_with_torch(name):
            kept.setdefault(name, distribution.version)
    return kept


def _without_build_tags(specifier: str) -> str:
    return re.sub(r"\+[\w.]+", "", specifier)


def _local_folder(need: Need) -> Path | None:
    address = urlsplit(need.location or "")
    folder = Path(url2pathname(address.path))
    return folder if address.scheme == "file" and folder.is_dir() else None


class Rules:
    def __init__(self, unbuildable: list[str]) -> None:
        self.kept = _kept()
        self.stand_ins: set[str] = set()  # the distributions that pip must get from us
        self._ports: set[str] = set()
        self._unbuildable = unbuildable

    def change_for(self, need: Need) -> Change | None:
        """None where pip should do as it was asked."""
        if need.name in self._unbuildable or need.location in self._unbuildable:
            return Change("left out, since its build needs CUDA", missing=True)
        folder = _local_folder(need)
        if folder and not any(folder.rglob("*.cu")):
            return None  # somebody's own project, whatever its folder is called
        if need.name in self.kept:
            return self._keep(need)
        if distributions.goes_with_torch(need.name):
            return self._match_torch(need)
        if distributions.is_nvidia_runtime(need.name):
            return Change("left out, since nothing here uses NVIDIA's runtime")
        if stand_in := packages.stand_in_for_distribution(need.name):
            return self._stand_in(need, stand_in)
        if distributions.is_cuda_only(need.name):
            return self._cuda_only(need, is_source=bool(folder) or "+" in _scheme(need))
        return None

    def _keep(self, need: Need) -> Change:
        version = self.kept[need.name]
        met = not need.location and version in SpecifierSet(need.specifier, prereleases=True)
        return Change(
            f"kept {need.name} {version}, since the backend depends on that build", met=met
        )

    def _match_torch(self, need: Need) -> Change | None:
        """A companion that is not installed yet must be the release for the installed torch."""
        if "torch" not in self.kept:
            return None
        torch = Version(self.kept["torch"])
        if need.name == "triton":
            if vendors := [name for name in self.kept if "triton" in name]:
                return Change(f"left out, since it would overwrite {vendors[0]}")
            wanted = ""
        elif need.name == "torchvision":
            wanted = f"==0.{torch.minor + 15}.*"
        elif need.name == "torchaudio":  # its last releases serve every later torch
            wanted = f"<{torch.major}.{torch.minor + 1}"
        elif need.name in _NUMBERED_AS_TORCH:
            wanted = f"=={torch.major}.{torch.minor}.*"
        else:
            return None
        if (need.location and not re.search(r"cu\d", need.specifier)) or need.specifier == wanted:
            return None  # a build that the user chose
        reason = f"asked for {need.name}{wanted or ', unpinned,'} instead, to go with torch {torch}"
        if torch.local and need.name in ("torchvision", "torchaudio"):
            reason += f". If it does not import, get its +{torch.local} build where torch came from"
        return Change(reason, need.name + wanted)

    def _stand_in(self, need: Need, stand_in: packages.StandIn) -> Change | None:
        name = need.name if need.name in stand_in.distributions else stand_in.distributions[0]
        owner_and_file = unquote(need.location or "").lower().split("/")[-2:]
        if _PORT.search("/".join(owner_and_file)):
            self._ports.add(name)
        if name in self._ports:
            return None
        if _real.works(stand_in) and (version := _version(name)):
            return Change(f"kept {name} {version}, which is not NVIDIA's build")
        self.stand_ins.add(name)
        instead = name + _without_build_tags(need.specifier)
        return Change("replaced by cudashim's stand-in, since the real one needs CUDA", instead)

    def _cuda_only(self, need: Need, is_source: bool) -> Change | None:
        if version := _version(need.name):
            return Change(f"kept {need.name} {version}, since another build would need CUDA")
        if not is_source:
            return Change("left out, since it needs CUDA and has no stand-in", missing=True)
        if "nvcc" in _choice.asked():
            return None
        reason = "left out, since it needs CUDA. With --provide nvcc it may build for the host"
        return Change(reason, missing=True)

    def is_cuda_index(self, url: str) -> bool:
        """Whether an index serves CUDA builds that do not go with the installed torch."""
        match = _CUDA_INDEX.fullmatch(url)
        return match is not None and not self.kept.get("torch", "").endswith(f"+{match[2]}")


def _scheme(need: Need) -> str:
    return urlsplit(need.location or "").scheme
