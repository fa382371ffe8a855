"""What becomes of a requirement that concerns torch or CUDA, and why. This knows nothing of pip."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from ..._catalog import distributions, packages
from ..._provided import _choice, _real
from .. import releases
from ..requirements import Need, without_build_tags
from . import identity, installed

_NUMBERED_AS_TORCH = ("torch-npu", "torch-musa", "torch-xla", "intel-extension-for-pytorch")
_BUILT_WITH_TORCH = ("torchvision", "torchaudio")
_USABLE_TRITON = SpecifierSet(">=3.2")  # that of torch 2.6


class Change(NamedTuple):
    reason: str
    instead: str | None = None  # the requirement that pip gets in its place, if any
    missing: bool = False  # the user needs it, and cannot have it
    met: bool = False  # what is installed meets it, so that the user has what was asked for


def local_folder(need: Need) -> Path | None:
    address = urlsplit(need.location or "")
    folder = Path(url2pathname(address.path))
    return folder if address.scheme == "file" and folder.is_dir() else None


class Rules:
    def __init__(
        self, before: dict[str, str], unbuildable: list[str], offer: Callable[[Need], str | None]
    ) -> None:
        """`offer` gives the URL of the file that plain pip would take for a requirement."""
        # Not what an earlier run of pip has just added, which must still be checked and told of.
        self.kept = {name: v for name, v in installed.kept().items() if name in before}
        self.stand_ins: set[str] = set()  # the distributions that pip must get from us
        self._before, self._unbuildable, self._offer = before, unbuildable, offer
        self._torch_build = installed.torch_build()
        self._namesakes: set[str] = set()  # a stand-in's name, which here means something else
        self._forks: set[str] = set()  # URLs that turned out to hold a stand-in's original

    def change_for(self, need: Need, hashed: bool = False) -> Change | None:
        """None where pip should do as it was asked."""
        if need.name in self._unbuildable or need.location in self._unbuildable:
            return Change("left out, since its build needs CUDA", missing=True)
        folder = local_folder(need)
        if folder and not any(folder.rglob("*.cu")):
            return None  # somebody's own project, whatever its folder is called
        if need.name in self.kept:
            return self._keep(need)
        if distributions.goes_with_torch(need.name):
            return self._match_torch(need, hashed)
        if distributions.is_nvidia_runtime(need.name):
            return Change("left out, since nothing here uses NVIDIA's runtime")
        if need[:2] == ("pkg-resources", "==0.0.0"):
            return Change("left out, since it is no package: Debian's pip froze it by mistake")
        if stand_in := packages.stand_in_for_distribution(need.name):
            return self._stand_in(need, stand_in)
        if self._needs_cuda(need):
            is_repository = "+" in urlsplit(need.location or "").scheme
            return self._cuda_only(need, is_source=bool(folder) or is_repository)
        return None

    def concern(self, need: Need) -> bool:
        """Whether `change_for` might change it. This asks no index, and records nothing."""
        if packages.stand_in_for_distribution(need.name):
            return need.name not in self._namesakes
        return distributions.is_nvidia_runtime(need.name) or distributions.is_cuda_only(need.name)

    def _keep(self, need: Need) -> Change:
        version = self.kept[need.name]
        met = not need.location and version in SpecifierSet(need.specifier, prereleases=True)
        return Change(
            f"kept {need.name} {version}, since the backend depends on that build", met=met
        )

    def is_for_another_torch(self, name: str, version: str) -> bool:
        """Whether this is one of torch's own packages, built for a device that torch here lacks."""
        if "torch" not in self.kept or not distributions.goes_with_torch(name):
            return False
        devices = r"cu\d+|rocm[\d.]*\d|xpu" if name in _BUILT_WITH_TORCH else r"cu\d+"
        tag = re.search(rf"\+({devices})", version)
        return tag is not None and not self._torch_build.startswith(tag[1])

    def _match_torch(self, need: Need, hashed: bool) -> Change | None:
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
        if need.specifier == wanted or self._can_be_used(need, wanted, hashed):
            return None
        reason = f"asked for {need.name}{wanted or ', unpinned,'} instead, to go with torch {torch}"
        if torch.local and need.name in _BUILT_WITH_TORCH:
            reason += f". If it does not import, get its +{torch.local} build where torch came from"
        return Change(reason, need.name + wanted)

    def _can_be_used(self, need: Need, wanted: str, hashed: bool) -> bool:
        """Whether the very build of a companion that was asked for can stand beside torch."""
        if self.is_for_another_torch(need.name, need.specifier):
            return False
        pin = releases.parse_version(need.specifier.removeprefix("=="))
        if need.location and not (hashed and pin):
            return True  # a build that the user chose
        if need.name == "triton":
            return hashed and releases.allows(_USABLE_TRITON, pin)
        if pin and need.name == "torchaudio":
            torch = Version(self.kept["torch"]).release[:2]
            return min(torch, (2, 11)) <= pin.release[:2] <= torch  # 2.11 serves later ones
        return releases.allows(SpecifierSet(wanted), pin)

    def _stand_in(self, need: Need, stand_in: packages.StandIn) -> Change | None:
        name = need.name if need.name in stand_in.distributions else stand_in.distributions[0]
        if not self._means_the_original(need, name, stand_in):
            return None
        if _real.works(stand_in) and (version := self._before.get(name)):
            return Change(f"kept {name} {version}, which is not NVIDIA's build")
        self.stand_ins.add(name)
        instead = name + without_build_tags(need.specifier)
        return Change("replaced by cudashim's stand-in, since the real one needs CUDA", instead)

    def _means_the_original(self, need: Need, name: str, stand_in: packages.StandIn) -> bool:
        if need.location is None:
            if need.name != name or name in self._namesakes:  # the first is a repository's name
                return False
            means = name in self.stand_ins or identity.is_meant_by(need, self._offer(need))
        elif identity.is_port(need.location):
            means = False
        elif folder := local_folder(need):
            means = identity.has_its_source(stand_in, folder)
        else:
            means = need.location in self._forks or identity.is_at(name, stand_in, need.location)
        if not means:
            self._namesakes.add(name)
        return means

    def is_new_fork(self, need: Need, source: Path) -> bool:
        """Whether a source that pip has fetched shows its URL to hold a stand-in's original."""
        stand_in = packages.stand_in_for_distribution(need.name)
        if not stand_in or not need.location or need.location in self._forks:
            return False
        if local_folder(need) or identity.is_port(need.location):
            return False
        if not identity.has_its_source(stand_in, source):
            return False
        self._forks.add(need.location)
        self._namesakes -= set(stand_in.distributions)
        return True

    def _needs_cuda(self, need: Need) -> bool:
        if need.name == "onnxruntime-gpu":  # it falls back to the CPU, where it has a build at all
            return not need.location and self._offer(need._replace(specifier="")) is None
        return distributions.is_cuda_only(need.name)

    def _cuda_only(self, need: Need, is_source: bool) -> Change | None:
        if version := self._before.get(need.name):
            return Change(f"kept {need.name} {version}, since another build would need CUDA")
        if twin := distributions.cpu_twin(need.name):
            reason = f"left out, since it needs CUDA. Install {twin}, which has the same import"
            return Change(reason, missing=True)
        if not is_source:
            return Change("left out, since it needs CUDA and has no stand-in", missing=True)
        if "nvcc" in _choice.asked():
            return None
        reason = "left out, since it needs CUDA. With --provide nvcc it may build for the host"
        return Change(reason, missing=True)
