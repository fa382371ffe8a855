"""Translate devices between the two views. Only device arguments come here, never other strings."""

from __future__ import annotations

import numbers
from typing import TYPE_CHECKING, Any

import torch

from . import state, usage, views

if TYPE_CHECKING:
    from torch.types import Device

# Where each device argument seen so far leads; None for one that is not CUDA. By exact type, since
# 1, 1.0 and True are equal keys.
routes: dict[type, dict[Any, torch.device | None]] = {
    kind: {} for kind in (str, int, torch.device, type(None))
}
shown: dict[torch.device, torch.device | None] = {}  # what legacy code reads, if that differs


@state.on_reset
def _forget() -> None:
    for table in (*routes.values(), shown):
        table.clear()
    routes[type(None)][None] = None


_forget()


def as_cuda(device: Device) -> torch.device | None:
    """The CUDA device that a device argument names, if it is valid and names one."""
    if isinstance(device, numbers.Integral) and not isinstance(device, bool):
        return torch.device("cuda", int(device)) if 0 <= int(device) < 128 else None
    if isinstance(device, (str, bytes)):
        try:
            device = torch.device(device)  # type: ignore[arg-type]
        except RuntimeError:
            return None
    return device if isinstance(device, torch.device) and device.type == "cuda" else None


def means_cuda(device: Device) -> bool:
    """Whether a device argument asks for a GPU."""
    return as_cuda(device) is not None


def is_on_backend(real: torch.device) -> bool:
    """Whether a real device is one of those that stand for GPUs."""
    return show(real) is not real


def rename(device: Device) -> Any:
    """The backend's device for a CUDA one, without starting its runtime.

    Anything else is returned as it is.
    """
    cuda = as_cuda(device)
    return state.bound().device(cuda.index) if cuda is not None and views.redirecting() else device


def rename_type(device_type: str) -> Any:
    if isinstance(device_type, str) and device_type == "cuda":
        return state.bound().device_type
    return device_type


def translate(device: Device) -> Any:
    """As `rename`, for a device that is about to be used: it must exist."""
    try:
        target = routes[type(device)][device]
    except KeyError:
        return _find_route(device)
    return device if target is None or (views.open_blocks and views.in_native_block()) else target


def _find_route(device: Device) -> Any:
    if device is None or not views.redirecting():
        return device
    cuda = as_cuda(device)
    target = None
    if cuda is not None:
        backend = state.bound()
        backend.claim(cuda.index)
        target = backend.device(cuda.index)
    elif _names_backend(device):
        warn_about_naming()
        return device
    table = routes.get(type(device))
    if table is not None and len(table) < 1024:
        table[device] = target
    return device if target is None else target


def _names_backend(device: Device) -> bool:
    """Whether a person wrote the backend's name.

    Devices with an index are also what tensors report.
    """
    if not isinstance(device, str) and not (
        isinstance(device, torch.device) and device.index is None
    ):
        return False
    kind = str(device).partition(":")[0]
    if kind in ("cpu", "meta") or not hasattr(torch, kind):
        return False
    backend = state.bound()
    return kind == backend.device_type and device is not backend.device(None)


def warn_about_naming() -> None:
    frame = views.outside_caller()
    if frame is not None and views.frame_is_legacy(frame):
        package = views.module_of(frame.f_globals).partition(".")[0] or "this code"
        usage.warn_once(
            f"{package} names the {state.bound().device_type} device itself, but is shown CUDA: "
            f"its tensors report 'cuda'. If it supports this device, pass --native {package}."
        )


def show(real: torch.device) -> torch.device:
    """What legacy code reads for a real device."""
    try:
        return shown[real] or real
    except KeyError:
        on_backend = real.type not in ("cpu", "meta") and real.type == state.bound().device_type
        if on_backend:
            index = state.bound().index_of(real)
            shown[real] = torch.device("cuda") if index is None else torch.device("cuda", index)
        else:
            shown[real] = None
        return shown[real] or real


def show_type(device_type: str) -> str:
    return show(torch.device(device_type)).type


def index_of(device: Any, optional: bool = True) -> int:
    """The index that a `torch.cuda` function means by its device argument."""
    backend = state.bound()
    if isinstance(device, torch.cuda.device):
        return int(device.idx)
    if isinstance(device, numbers.Integral):
        return int(device)
    if isinstance(device, str):
        device = torch.device(device)
    if isinstance(device, torch.device):
        if device.type not in ("cuda", backend.device_type):
            raise ValueError(f"Expected a cuda device, but got: {device}")
        index = device.index if device.type == "cuda" else backend.index_of(device)
        if index is not None:
            return index
    if not optional:
        raise ValueError(
            f"Expected a torch.device with a specified index or an integer, but got:{device}"
        )
    return backend.current_device()


def existing_index(device: Device = None) -> int:
    index = index_of(device)
    state.bound().check_index(index)
    return index
