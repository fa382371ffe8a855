"""Autocast. torch switches CUDA's off when it finds no GPU; here it is on, or an error."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ..._core import private, state, usage, views
from ..._core.registry import Patch, Record, degraded, unsupported
from ..._core.wrappers import (
    Args,
    Kwargs,
    argument,
    converting,
    replace_for_legacy,
    wrap_always,
    wrap_unless_native,
)
from ..records import PublicNames

_is_enabled, _get_dtype, _set_dtype = (
    torch.is_autocast_enabled,
    torch.get_autocast_dtype,
    torch.set_autocast_dtype,
)
_set_enabled = torch.set_autocast_enabled


def _device_type() -> str:
    """Where the backend has no autocast, CUDA's switches hold the state, which can only be off."""
    backend = state.bound()
    has_autocast = backend.device_type != private.get_privateuse1_backend_name() or backend.offers(
        "get_amp_supported_dtype"
    )
    if has_autocast and torch.amp.is_autocast_available(backend.device_type):
        return backend.device_type
    return "cuda"


def is_enabled() -> bool:
    return state.backend is not None and _is_enabled(_device_type())


def current_dtype() -> torch.dtype:
    """CUDA's slot is kept up to date, since backends' own defaults are not float16."""
    return _get_dtype(_device_type() if is_enabled() else "cuda")


def _refuse(dtype: torch.dtype) -> None:
    advice = "Run the program in another precision."
    usage.note("torch.autocast", unsupported(f"it has no {dtype} autocast", advice))


def resolve(dtype: torch.dtype | None, enabled: bool) -> tuple[str, torch.dtype, bool]:
    """The backend's arguments for a CUDA autocast region."""
    dtype = dtype or current_dtype()
    backend, device_type = state.bound(), _device_type()
    usage.account(_AUTOCAST)
    if enabled and dtype is torch.float32:
        if device_type == "cuda":
            usage.note("torch.autocast", degraded("it has no autocast, so halves are not cast up"))
        return device_type, dtype, device_type != "cuda"
    # Only a started backend is asked for its dtypes: decorators run at import, before devices are
    # selected.
    if enabled and (
        device_type == "cuda" or (backend.started and dtype not in backend.autocast_dtypes())
    ):
        _refuse(dtype)
    return device_type, dtype, enabled


def _autocast_init(wrapped: Callable[..., Any], region: Any, args: Args, kwargs: Kwargs) -> None:
    device_type, dtype = (
        argument(args, kwargs, 0, "device_type"),
        argument(args, kwargs, 1, "dtype"),
    )
    enabled, cache = (
        argument(args, kwargs, 2, "enabled", True),
        argument(args, kwargs, 3, "cache_enabled"),
    )
    for_cuda = str(device_type).partition(":")[0] == "cuda" and isinstance(device_type, str)
    if for_cuda and (enabled or not _torch_found_no_device()):
        device_type, dtype, enabled = resolve(dtype, enabled)
        region._for_cuda = True
    elif not (enabled and dtype is torch.float32 and _is_the_backends(device_type)):
        return wrapped(*args, **kwargs)  # type: ignore[no-any-return]
    # Only CUDA's constructor accepts float32, though every device's casts do. Checkpointing and
    # the compilers enter such a region again under the backend's name.
    casts_up = enabled and dtype is torch.float32
    wrapped(device_type, dtype, enabled and not casts_up, cache)
    if casts_up:
        region._enabled = True
    elif enabled and not region._enabled:
        _refuse(dtype)


def _is_the_backends(device_type: str) -> bool:
    return state.backend is not None and device_type == _device_type() != "cuda"


def _torch_found_no_device() -> bool:
    """Checkpointing enters a CUDA region, switched off, around host tensors. It asks for no GPU."""
    frame = views.outside_caller()
    return frame is not None and frame.f_globals.get("__name__") == "torch.utils.checkpoint"


def _autocast_enter(wrapped: Callable[..., Any], region: Any, args: Args, kwargs: Kwargs) -> Any:
    """CUDA's switches follow the backend's, since attention layers and TorchScript read them."""
    result = wrapped(*args, **kwargs)
    if _is_the_backends(region.device):
        outer = vars(region).setdefault("_outer_cuda_states", [])
        outer.append((_is_enabled("cuda"), _get_dtype("cuda")))
        _set_enabled("cuda", region._enabled)
        if region._enabled or hasattr(region, "_for_cuda"):
            _set_dtype("cuda", region.fast_dtype)
    return result


def _autocast_exit(wrapped: Callable[..., Any], region: Any, args: Args, kwargs: Kwargs) -> Any:
    if getattr(region, "_outer_cuda_states", None):
        enabled, dtype = region._outer_cuda_states.pop()
        _set_enabled("cuda", enabled)
        _set_dtype("cuda", dtype)
    return wrapped(*args, **kwargs)


def _is_autocast_enabled(device_type: str = "cuda") -> bool:
    return is_enabled() if device_type == "cuda" else _is_enabled(device_type)


def _get_autocast_dtype(device_type: str = "cuda") -> torch.dtype:
    return current_dtype() if device_type == "cuda" else _get_dtype(device_type)


def _set_autocast_enabled(*args: Any, **kwargs: Any) -> None:
    # torch takes (device_type, enabled), and (enabled) alone for CUDA.
    has_type = len(args) + len(kwargs) != 1
    if has_type and argument(args, kwargs, 0, "device_type") != "cuda":
        return _set_enabled(*args, **kwargs)
    wanted = argument(args, kwargs, int(has_type), "enabled")
    if not isinstance(wanted, bool):
        return _set_enabled(*args, **kwargs)  # for torch's own error
    real_type, dtype, enabled = resolve(None, wanted)
    _set_dtype(real_type, dtype)
    _set_enabled("cuda", enabled)
    return _set_enabled(real_type, enabled)


def _set_autocast_dtype(device_type: str, dtype: torch.dtype) -> None:
    _set_dtype(device_type, dtype)
    if device_type == "cuda" and is_enabled():
        _set_dtype(_device_type(), dtype)


def _autocast_type(device_type: str) -> Any:
    return _device_type() if device_type == "cuda" else device_type


_AUTOCAST = Patch("torch.amp.autocast_mode:autocast", aliases=("torch",))
PATCHES: list[Record] = [
    _AUTOCAST,
    Patch("torch.amp.autocast_mode:autocast.__init__", wrap_unless_native(_autocast_init)),
    Patch("torch.amp.autocast_mode:autocast.__enter__", wrap_always(_autocast_enter)),
    Patch("torch.amp.autocast_mode:autocast.__exit__", wrap_always(_autocast_exit)),
    Patch(
        "torch.amp.autocast_mode:custom_fwd",
        converting("device_type", _autocast_type),
        aliases=("torch.amp",),
    ),
    Patch(
        "torch.amp.autocast_mode:custom_bwd",
        converting("device_type", _autocast_type),
        aliases=("torch.amp",),
    ),
    # The rules that register_autocast makes cast the tensors whose device has this type.
    Patch(
        "torch._library.custom_ops:_cast",
        converting("device_type", _autocast_type),
        aliases=("torch.library",),
        since="2.7",
    ),
]
top = PublicNames(PATCHES, "torch")
top.add("is_autocast_enabled", replace_for_legacy(_is_autocast_enabled), constant=True)
top.add(
    "get_autocast_dtype get_autocast_gpu_dtype",
    replace_for_legacy(_get_autocast_dtype),
    constant=True,
)
top.add("set_autocast_enabled", replace_for_legacy(_set_autocast_enabled))
top.add("set_autocast_dtype", replace_for_legacy(_set_autocast_dtype))
top.add(
    "set_autocast_gpu_dtype", replace_for_legacy(lambda dtype: _set_autocast_dtype("cuda", dtype))
)

# These pass "cuda" on to torch.amp, so they work as they are.
PublicNames(PATCHES, "torch.cuda.amp.autocast_mode", "torch.cuda.amp").add(
    "autocast custom_fwd custom_bwd", None
)

PublicNames(PATCHES, "torch.cuda.amp.common", "torch.cuda.amp").add(
    "amp_definitely_not_available", replace_for_legacy(lambda: _device_type() == "cuda")
)
