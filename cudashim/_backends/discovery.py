"""Which backends exist, and which one to use. Choosing never starts a runtime."""

from __future__ import annotations

import glob
import os
import sys
from collections.abc import Iterator
from typing import Any

from .._core import private, usage
from .._core.errors import SettingError
from .._core.lazy import torch
from . import host
from .base import Backend
from .cuda import CudaBackend, built_for, gpu_present
from .host import CpuBackend, SimBackend
from .hpu import HpuBackend
from .installed import folder_of, is_installed
from .mlu import MluBackend
from .mps import MpsBackend
from .musa import MusaBackend
from .npu import NpuBackend
from .xla import XlaBackend
from .xpu import XpuBackend

ENTRY_POINT_GROUP = "cudashim.backends"
BUILT_IN = (
    CudaBackend,
    NpuBackend,
    MluBackend,
    MusaBackend,
    HpuBackend,
    XpuBackend,
    MpsBackend,
    CpuBackend,
    SimBackend,
)
known: dict[str, type[Backend]] = {backend.name: backend for backend in BUILT_IN}
_entry_points_loaded = False


def define(name: str, **data: Any) -> type[Backend]:
    return type(f"Backend[{name}]", (Backend,), {"name": name, **data})


def _entry_points(group: str) -> Any:
    from importlib.metadata import entry_points

    return entry_points(group=group)


def load_entry_points() -> None:
    """Each entry point names a function that calls `register_backend`."""
    global _entry_points_loaded
    if _entry_points_loaded:
        return
    _entry_points_loaded = True
    for entry in _entry_points(ENTRY_POINT_GROUP):
        try:
            entry.load()()
        except Exception as error:
            usage.warn_once(
                f"the backend entry point {entry.name} failed and was skipped: {error!r}"
            )


def _registered_device() -> str | None:
    name = private.get_privateuse1_backend_name()
    return name if name in vars(sys.modules["torch"]) else None


def _torchs_accelerator() -> str:
    """What torch says that it has. Asking fails beside a plugin that does not implement it."""
    try:
        return str(private.get_accelerator().type)
    except NotImplementedError:
        return str(private.get_privateuse1_backend_name())


def named(name: str) -> type[Backend]:
    """One of our backends, a registered one, or the generic one over a plugin of that name."""
    if name not in known:
        load_entry_points()
    if name in known:
        return known[name]
    if name == XlaBackend.name and is_installed(XlaBackend.plugin):
        return XlaBackend  # not among the known ones, since being installed must not choose it
    for plugin in (f"torch_{name}", f"torch{name}", f"pytorch_{name}"):
        if is_installed(plugin):
            return define(name, plugin=plugin)
    if "torch" in sys.modules and name in (_registered_device(), _torchs_accelerator()):
        return define(name)
    if "torch" not in sys.modules and _entry_points("torch.backends"):
        __import__("torch")  # only loading a plugin tells what it calls its device
        return named(name)
    raise SettingError(
        f"unknown backend {name!r}. Choose from {', '.join(sorted(known))}, or install its plugin."
    )


def _torch_has_xpu() -> bool:
    folder = folder_of("torch")
    return bool(folder and glob.glob(os.path.join(glob.escape(folder), "lib", "*torch_xpu*")))


def possible(name: str | None) -> list[type[Backend]]:
    """The backends that may turn out to be chosen, as far as can be told without torch."""
    if name:
        return [known[name]] if name in known else []
    in_torch = {"xpu": _torch_has_xpu(), "mps": sys.platform == "darwin"}
    return [b for b in known.values() if in_torch.get(b.name) or is_installed(b.plugin)]


def _accelerator() -> str | None:
    """The device type that torch already has, from its build or a loaded plugin."""
    if registered := _registered_device():
        return registered
    if "torch_xla" in sys.modules:
        return "xla"
    kind = _torchs_accelerator()
    if kind == "mps" and not torch.backends.mps.is_available():
        return None  # every Mac build has it, with or without a GPU
    return None if kind in ("cpu", "cuda", "privateuseone") else kind


def automatic(final: bool) -> type[Backend] | None:
    """The automatic choice. Unless `final`, None where a plugin could still load and change it."""
    if gpu_present():
        return CudaBackend
    kind = _accelerator()
    if kind is None and not final:
        return None
    load_entry_points()
    if kind == SimBackend.device_type:  # the host device, which outlasts uninstall()
        return host.loaded_by or SimBackend
    if kind is not None:
        return next(
            (b for b in known.values() if (b.device_type or b.name) == kind), None
        ) or named(kind)
    return next((backend for backend in known.values() if is_installed(backend.plugin)), CpuBackend)


def explain(chosen: str) -> Iterator[tuple[str, str]]:
    """Why each other backend was not chosen."""
    for name, backend in known.items():
        if name == chosen:
            continue
        if backend is CudaBackend and not built_for():
            yield name, "this torch is not built for it"
        elif backend is CudaBackend and not gpu_present():
            yield name, "no GPU for this torch was found"
        elif backend in (XpuBackend, MpsBackend) and _accelerator() != name:
            yield name, "this torch is not built for it, or finds no such GPU"
        elif backend.plugin and not is_installed(backend.plugin):
            yield name, f"{backend.plugin} is not installed"
        elif backend is SimBackend:
            yield name, "used only when asked for"
        else:
            yield name, f"available, but {chosen} comes first"


def rival_shims() -> list[str]:
    switches = ("TORCH_TRANSFER_TO_NPU", "TORCH_MLU_GPU_MIGRATION", "PT_HPU_GPU_MIGRATION")
    modules = (
        "torchada",
        "torch_npu.contrib.transfer_to_npu",
        "torch_mlu.utils.gpu_migration",  # its older name, model_transfer, imports this
    )
    switched_on = [
        name
        for name in switches
        if os.environ.get(name, "0").lower() not in ("", "0", "false", "off")
    ]
    return switched_on + [name for name in modules if name in sys.modules]
