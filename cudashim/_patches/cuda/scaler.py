"""GradScaler, which torch switches off when it finds no GPU."""

from __future__ import annotations

from typing import Any

from ..._core import devices, state, usage
from ..._core.registry import Patch, Record
from ..._core.wrappers import Args, Kwargs, argument, with_argument, wrap_unless_native
from ..records import PublicNames


def _scaler_init(wrapped: Any, scaler: Any, args: Args, kwargs: Kwargs) -> None:
    if devices.as_cuda(argument(args, kwargs, 0, "device", "cuda")) is not None:
        usage.account(_SCALER)
        args, kwargs = with_argument(args, kwargs, 0, "device", state.bound().device_type)
    wrapped(*args, **kwargs)


def _scaler_setstate(wrapped: Any, scaler: Any, args: Args, kwargs: Kwargs) -> None:
    wrapped(*args, **kwargs)
    scaler._device = devices.rename_type(scaler._device)


def _scaler_getstate(wrapped: Any, scaler: Any, args: Args, kwargs: Kwargs) -> Any:
    """A pickled scaler names the device that its tensors are saved for."""
    saved = wrapped(*args, **kwargs)
    if state.backend is not None and saved.get("_device") == state.backend.device_type:
        saved["_device"] = devices.show_type(saved["_device"])
    return saved


_CLASS = "torch.amp.grad_scaler:GradScaler"
_SCALER = Patch(_CLASS, aliases=("torch.amp",))
PATCHES: list[Record] = [
    _SCALER,
    Patch(f"{_CLASS}.__init__", wrap_unless_native(_scaler_init)),
    Patch(f"{_CLASS}.__getstate__", wrap_unless_native(_scaler_getstate)),
    Patch(f"{_CLASS}.__setstate__", wrap_unless_native(_scaler_setstate)),
    Patch(
        "torch.distributed.fsdp.sharded_grad_scaler:ShardedGradScaler.__init__",
        wrap_unless_native(_scaler_init),
    ),
]
# It passes "cuda" on to torch.amp, so it works as it is.
PublicNames(PATCHES, "torch.cuda.amp.grad_scaler", "torch.cuda.amp").add("GradScaler", None)
