"""What placing a tensor takes beyond renaming its device: defaults, and float64 where it lacks."""

from __future__ import annotations

from types import FrameType
from typing import TYPE_CHECKING, Any

import torch

from ..._core import hot_paths, state, usage, views
from ..._core.registry import DIRECT, Support, degraded
from ..._ops.float64.held import ON_HOST

if TYPE_CHECKING:
    from torch.types import Device

    from ..._backends.base import Backend

NARROWER: dict[Any, torch.dtype] = {
    torch.float64: torch.float32,
    float: torch.float32,
    torch.complex128: torch.complex64,
    complex: torch.complex64,
}
_DTYPES = [value for value in vars(torch).values() if type(value) is torch.dtype]
NARROWED = degraded("the device has no float64, and --float64 narrow has float32 used")
# These widen only to format, compare or invert numbers, which is no business of the program's.
# Plugins have their own copies of them.
_WIDEN_FOR_THEMSELVES = ("_tensor_str", "_trace", "grad_scaler", "sharded_grad_scaler")

default_type_on_device = False  # set_default_tensor_type named a CUDA type
defaults_in_use = False  # a factory with no device argument may still be a CUDA one


@state.on_uninstall
def _forget_defaults() -> None:
    global default_type_on_device, defaults_in_use
    default_type_on_device = defaults_in_use = False


def start_using_defaults() -> None:
    global defaults_in_use
    if not defaults_in_use:
        defaults_in_use = True
        hot_paths.choose_again()


def may_hurry() -> bool:
    """Whether a wrapper may take a fast path: the backend is known, and no call is counted."""
    return state.patched and state.backend is not None and not state.recording


def doubtful_dtypes() -> frozenset[Any]:
    """What the fast paths leave to the careful ones. It is known without starting the runtime."""
    return frozenset(() if state.bound().float64 else NARROWER)


def float64_support(backend: Backend) -> Support:
    if backend.has_float64():
        return DIRECT
    return NARROWED if state.settings.float64 == "narrow" else ON_HOST


def names_backend(device: Device) -> bool:
    backend = state.backend
    if backend is None or not isinstance(device, (str, torch.device)):
        return False
    return str(device).partition(":")[0] == backend.device_type


def lacks(device: Device, dtype: torch.dtype) -> bool:
    """Whether `dtype` is float64 or complex128, and the (translated) device has neither."""
    is_wide = isinstance(dtype, (torch.dtype, type)) and dtype in NARROWER
    return is_wide and names_backend(device) and not state.bound().has_float64()


def may_hold_float64() -> bool:
    """Whether float64 may be kept on the host. It is known without starting the runtime."""
    return state.settings.float64 != "narrow" and not state.bound().float64


def holds_float64() -> bool:
    return may_hold_float64() and not state.bound().has_float64()


def keeps_exact() -> bool:
    """Whether this caller's float64 is kept on the host, where a device lacks it, or narrowed."""
    return state.settings.float64 != "narrow" and not _widens_for_itself(views.outside_caller())


def narrow(call: str, dtype: torch.dtype) -> torch.dtype:
    """The dtype to use in place of one that the device lacks."""
    if not _widens_for_itself(views.outside_caller()):
        usage.note(call, NARROWED)
    return NARROWER[dtype]


def _widens_for_itself(frame: FrameType | None) -> bool:
    module = views.module_of(frame.f_globals) if frame else ""
    return module.rpartition(".")[2] in _WIDEN_FOR_THEMSELVES and not views.module_is_legacy(module)


def plain_casts(doubtful: frozenset[Any]) -> dict[Any, None]:
    """The dtypes that need no help, as a table of routes."""
    return dict.fromkeys(dtype for dtype in _DTYPES if dtype not in doubtful)
