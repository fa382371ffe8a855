"""What scan knows about a name: from the patch registry, torch, and the table of packages."""

from __future__ import annotations

import functools
import re
import sys
from importlib.machinery import PathFinder
from types import ModuleType

from ..._backends import discovery
from ..._backends.base import Backend
from ..._catalog import distributions, packages
from ..._core import views
from ..._core.registry import Fidelity, Patch
from . import retired
from .findings import Finding, cuda_package

CUDA_PACKAGES = [package.module for package in packages.TABLE if package.cuda_only]
_FLOAT64 = ("torch.float64", "torch.double", "torch.complex128", "torch.cuda.DoubleTensor")


@functools.cache
def _records() -> dict[str, Patch]:
    from ... import _patches

    records: dict[str, Patch] = {}
    for patch in _patches.all_patches():
        module, _, attribute = patch.target.partition(":")
        for exporter in (module, *patch.aliases):
            records.setdefault(f"{exporter}.{attribute}", patch)
    return records


@functools.cache
def is_cuda_only(name: str) -> bool:
    return bool(_cuda_package(name))


def _cuda_package(name: str) -> str:
    stand_in = packages.stand_in_for_module(name)
    known = (*CUDA_PACKAGES, *(stand_in.modules if stand_in else ()))
    return next((package for package in known if views.within(name, (package,))), "")


def about_requirement(name: str, backend: Backend) -> Finding | None:
    """The finding for installing a distribution, at line 0."""
    stand_in = packages.stand_in_for_distribution(name)
    module = re.sub(r"_cuda\d+x?$", "", name.replace("-", "_"))
    if stand_in:
        advice = "Install with `cudashim pip install`, which puts a stand-in in its place."
        return cuda_package(stand_in.modules[0], 0)._replace(advice=advice)
    if distributions.is_cuda_only(name):
        advice = "The printed command leaves it out. What counts is whether the program uses it."
        return cuda_package(module, 0)._replace(advice=advice)
    if module in CUDA_PACKAGES and module != "nvidia" and (finding := about(module, backend)):
        if not packages.BY_MODULE[module].native:
            return finding
        advice = "It installs anywhere. What counts is whether the program uses it."
        return finding._replace(severity="difference", advice=advice)
    return None


def is_recorded(name: str) -> bool:
    return name in _records()


_FILLED_AT_RUN_TIME = ("torch.ops", "torch.classes")  # by whichever extensions the program loads


def missing_part(name: str) -> str | None:
    """The shortest start of a torch name that this torch lacks. Nothing is imported to find out."""
    if retired.is_served(name):
        return None
    path, *parts = name.split(".")
    owner: object = sys.modules[path]
    for part in parts:
        if not isinstance(owner, ModuleType) or path in _FILLED_AT_RUN_TIME:
            return None
        path = f"{path}.{part}"
        if path not in sys.modules and part not in vars(owner):
            if PathFinder.find_spec(part, vars(owner).get("__path__", [])) is not None:
                return None
            if not hasattr(owner, part):
                return path
        owner = sys.modules.get(path) or getattr(owner, part)
    return None


def float64(backend: Backend, line: int) -> Finding | None:
    if backend.has_float64():
        return None
    what = f"{backend.name} has no float64, so it is kept and computed on the host"
    advice = "If that is slow and float32 is precise enough, pass --float64 narrow."
    return Finding("difference", what, advice, line)


def knows_backend(backend: Backend, line: int) -> Finding:
    what = f"this code knows {backend.name} itself, but will be shown CUDA"
    return Finding(
        "difference",
        what,
        "Pass --native with its package's name, or run it without cudashim.",
        line,
    )


@functools.cache
def about(name: str, backend: Backend) -> Finding | None:
    """The finding for a use of `name`, at line 0."""
    if backend.plugin and views.within(name, (backend.plugin,)):
        return knows_backend(backend, 0)
    package = _cuda_package(name)
    if package and not (package == "triton" and backend.has_triton):
        return cuda_package(package, 0)
    if finding := retired.about(name):
        return finding
    if not name.startswith("torch."):
        return None
    if name.startswith("torch.cuda.jiterator._create_"):
        name = "torch.cuda.jiterator._JittedFunction.__call__"  # which is what those return
    records, parts = _records(), name.split(".")
    if parts[1] == backend.device_type:
        return knows_backend(backend, 0)
    if name in _FLOAT64:
        return float64(backend, 0)
    for length in range(len(parts), 1, -1):
        if patch := records.get(".".join(parts[:length])):
            return _from_record(patch, backend)
    is_another_vendors = parts[1] in (*discovery.known, "xla") and parts[1] != "cuda"
    if is_another_vendors or not (missing := missing_part(name)):
        return None
    what = f"{missing} does not exist in torch {sys.modules['torch'].__version__}"
    advice = "Update the code, or install the torch that it was written for."
    return Finding("blocker", what, advice, 0, errors=(AttributeError,))


def _from_record(patch: Patch, backend: Backend) -> Finding | None:
    support = patch.support_on(backend)
    if support.fidelity is Fidelity.DIRECT:
        return None
    severity, advice = "note", ""
    if support.fidelity is Fidelity.UNSUPPORTED:
        severity = "blocker"
    elif support.fidelity is Fidelity.DEGRADED:
        severity = "difference"
        advice = "Check that the program tolerates this; --strict stops at it."
    what = f"{patch.name} is {support.fidelity.value}: {support.reason}"
    builds = patch.name.startswith("torch.utils.cpp_extension.") and severity == "blocker"
    return Finding(severity, what, support.advice or advice, 0, remedy="nvcc" if builds else "")
