"""GradScaler, which torch switches off when it finds no GPU."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ..._backends.base import below_torch
from ..._core import devices, ledger, state, usage
from ..._core.registry import Hook, Patch, Record
from ..._core.wrappers import (
    Args,
    Kwargs,
    argument,
    with_argument,
    wrap_for_legacy,
    wrap_unless_native,
)
from ..records import PublicNames, once_bound

if TYPE_CHECKING:
    import torch

    from ..._backends.base import Backend

_UNSCALES_ITSELF = "_step_supports_amp_scaling"


def _scaler_init(
    wrapped: Callable[..., Any], scaler: torch.amp.GradScaler, args: Args, kwargs: Kwargs
) -> None:
    if devices.as_cuda(argument(args, kwargs, 0, "device", "cuda")) is not None:
        usage.account(_SCALER)
        args, kwargs = with_argument(args, kwargs, 0, "device", state.bound().device_type)
    wrapped(*args, **kwargs)


def _scaler_setstate(
    wrapped: Callable[..., Any], scaler: torch.amp.GradScaler, args: Args, kwargs: Kwargs
) -> None:
    wrapped(*args, **kwargs)
    scaler._device = devices.rename_type(scaler._device)


def _scaler_getstate(
    wrapped: Callable[..., Any], scaler: torch.amp.GradScaler, args: Args, kwargs: Kwargs
) -> Any:
    """A pickled scaler names the device that its tensors are saved for."""
    saved = wrapped(*args, **kwargs)
    if state.backend is not None and saved.get("_device") == state.backend.device_type:
        saved["_device"] = devices.show_type(saved["_device"])
    return saved


def _by_shown_device(
    wrapped: Callable[..., Any], scaler: torch.amp.GradScaler, args: Args, kwargs: Kwargs
) -> Any:
    return {devices.show(device): found for device, found in wrapped(*args, **kwargs).items()}


def _step(
    wrapped: Callable[..., Any], scaler: torch.amp.GradScaler, args: Args, kwargs: Kwargs
) -> Any:
    """The scaler unscales and skips, as for any optimizer, and leaves neither to a fused one.

    One that takes the scaler itself, as apex's does, leaves nothing to the vendor's kernel either.
    """
    optimizer = argument(args, kwargs, 0, "optimizer")
    unscales_itself = getattr(optimizer, _UNSCALES_ITSELF, False)
    if not unscales_itself or "grad_scaler" in inspect.signature(optimizer.step).parameters:
        return wrapped(*args, **kwargs)
    setattr(optimizer, _UNSCALES_ITSELF, False)
    try:
        return wrapped(*args, **kwargs)
    finally:
        setattr(optimizer, _UNSCALES_ITSELF, True)


def _load_state_dict(
    wrapped: Callable[..., Any], scaler: torch.amp.GradScaler, args: Args, kwargs: Kwargs
) -> None:
    """A plugin's scaler may insist on entries of its own, which CUDA's checkpoints lack."""
    saved = argument(args, kwargs, 0, "state_dict")
    wrapped(saved and {**scaler.state_dict(), **saved})


def _distrusts_fused_steps(backend: Backend) -> bool:
    return not backend.fused_steps_obey_scaler


def _mend_plugins_scaler(torch: ModuleType) -> None:
    """accelerate, and so Trainer, takes the plugin's class in place of torch's."""
    backend = state.bound()
    scaler = below_torch(f"{backend.device_type}.amp.GradScaler")
    if scaler is None or backend.plugin is None:
        return
    mended = {"load_state_dict": _load_state_dict}
    if _distrusts_fused_steps(backend):
        mended["step"] = _step
    for name, around in mended.items():
        if original := vars(scaler).get(name):
            patch = Patch(f"{scaler.__module__}:{scaler.__name__}.{name}")
            ledger.set_attribute(scaler, name, wrap_unless_native(around)(original, patch))


_CLASS = "torch.amp.grad_scaler:GradScaler"
_SCALER = Patch(_CLASS, aliases=("torch.amp",))
PATCHES: list[Record] = [
    _SCALER,
    Patch(f"{_CLASS}.__init__", wrap_unless_native(_scaler_init)),
    Patch(f"{_CLASS}.__getstate__", wrap_unless_native(_scaler_getstate)),
    Patch(f"{_CLASS}.__setstate__", wrap_unless_native(_scaler_setstate)),
    Patch(f"{_CLASS}.step", wrap_unless_native(_step), only_if=_distrusts_fused_steps),
    Patch(f"{_CLASS}._found_inf_per_device", wrap_for_legacy(_by_shown_device)),
    Patch(f"{_CLASS}._unscale_grads_", wrap_for_legacy(_by_shown_device)),
    Hook("torch", _mend_plugins_scaler, only_if=once_bound),
    Patch(
        "torch.distributed.fsdp.sharded_grad_scaler:ShardedGradScaler.__init__",
        wrap_unless_native(_scaler_init),
    ),
]
# It passes "cuda" on to torch.amp, so it works as it is.
PublicNames(PATCHES, "torch.cuda.amp.grad_scaler", "torch.cuda.amp").add("GradScaler", None)
