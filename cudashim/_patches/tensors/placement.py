"""What placing a tensor takes beyond renaming its device: float64 where there is none, and the cpu backend's marks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch

from ..._backends.cpu import sides
from ..._core import state, usage, views
from ..._core.registry import DIRECT, Support, degraded, emulated

if TYPE_CHECKING:
    from ..._backends.base import Backend

NARROWER: dict[Any, torch.dtype] = {
    torch.float64: torch.float32,
    float: torch.float32,
    torch.complex128: torch.complex64,
    complex: torch.complex64,
}
NARROWED = degraded("the device has no float64, so float32 is used")
# These widen only to format or invert a number, which is no business of the program's.
_WIDEN_FOR_THEMSELVES = (
    "torch._tensor_str",
    "torch.amp.grad_scaler",
    "torch.distributed.fsdp.sharded_grad_scaler",
)

default_type_on_device = False  # set_default_tensor_type named a CUDA type
defaults_in_use = False  # a factory with no device argument may still be a CUDA one


@state.on_reset
def refresh() -> None:
    """Work out whether the fast paths may be taken. Never the first to start the runtime."""
    backend = state.backend
    state.plain_host = bool(
        state.patched and backend is not None and backend.on_host and not state.recording
    )
    state.rename_only = bool(
        state.patched
        and backend is not None
        and not (backend.on_host or state.recording or default_type_on_device)
        and backend.started
        and backend.has_float64()
    )


def support(backend: Backend) -> Support:
    return emulated("a copy in host memory; the tensor reports cpu") if backend.on_host else DIRECT


def float64_support(backend: Backend) -> Support:
    return DIRECT if backend.has_float64() else NARROWED


def is_on_backend(device: Any) -> bool:
    """For a translated device, on a backend other than cpu."""
    backend = state.backend
    if backend is None or backend.on_host or not isinstance(device, (str, torch.device)):
        return False
    return str(device).partition(":")[0] == backend.device_type


def narrow(call: str, device: Any, dtype: Any) -> torch.dtype | None:
    """The dtype to use instead, if the device lacks this one."""
    is_wide = isinstance(dtype, (torch.dtype, type)) and dtype in NARROWER
    if not is_wide or not is_on_backend(device) or state.bound().has_float64():
        return None
    frame = views.outside_caller()
    if frame is None or views.module_of(frame.f_globals) not in _WIDEN_FOR_THEMSELVES:
        usage.note(call, NARROWED)
    return NARROWER[dtype]


def settle(tensor: torch.Tensor, side: int | None) -> torch.Tensor:
    """Mark a new tensor of the cpu backend, if there is room for it."""
    limit = state.settings.device_memory
    if (
        limit
        and side is not None
        and side != sides.HOST
        and (storage := sides.storage_of(tensor)) is not None
    ):
        if sides.allocated[side] + storage.nbytes() > limit:
            raise torch.OutOfMemoryError(
                f"Tried to allocate {storage.nbytes()} bytes, with {sides.allocated[side]} of {limit} in use. "
                "Raise --device-memory."
            )
    return sides.mark(tensor, side)


def is_host_exhausted(error: RuntimeError) -> bool:
    return "DefaultCPUAllocator" in str(error) and "memory" in str(error)
