"""DeepSpeed has accelerators of its own for some backends, and there it sees the truth.

On any other it would settle for the CPU, so it is legacy code and uses its CUDA accelerator.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any

import torch

from ..._core import devices, ledger, state, views
from ..._core.registry import Hook, Patch, Record
from ..._core.wrappers import Args, Kwargs, shown_property, wrap_unless_native
from ..._ops import adam

if TYPE_CHECKING:
    from torch.types import Device

_VARIABLE = "DS_ACCELERATOR"


def _choose_accelerator(module: ModuleType) -> None:
    """Left to itself it takes the first plugin that it can import, whichever backend is in use."""
    backend = state.bound()
    if os.environ.get(_VARIABLE, "cuda") == "cuda":
        is_legacy = views.module_is_legacy("deepspeed")
        ledger.set_variable(_VARIABLE, "cuda" if is_legacy else backend.device_type)


def _load_operator(wrapped: Callable[..., Any], builder: Any, args: Args, kwargs: Kwargs) -> Any:
    """The default optimizer is the one CUDA operator that ZeRO cannot do without."""
    if builder.name != "fused_adam":
        return wrapped(*args, **kwargs)
    kernel = functools.partial(adam.multi_tensor_adam, "deepspeed.ops.adam.FusedAdam")
    return SimpleNamespace(multi_tensor_adam=kernel)


def _shown(device: Device) -> Any:
    return devices.show(device) if isinstance(device, torch.device) else device


# Checked on 0.20. It has no version yet while these modules load, so they carry no range.
PATCHES: list[Record] = [
    Hook("deepspeed.accelerator.real_accelerator", _choose_accelerator, optional=True),
    Patch(
        "deepspeed.ops.op_builder.builder:OpBuilder.load",
        wrap_unless_native(_load_operator),
        optional=True,
        only_if=lambda backend: views.module_is_legacy("deepspeed"),
    ),
    Patch(
        "deepspeed.runtime.engine:DeepSpeedEngine.device",
        shown_property(_shown),
        optional=True,
        only_if=lambda backend: not views.module_is_legacy("deepspeed"),
    ),
]
