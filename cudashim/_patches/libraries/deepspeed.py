"""DeepSpeed has accelerators of its own for some backends, and there it sees the truth.

On any other it would settle for the CPU, so it is legacy code and uses its CUDA accelerator.
"""

from __future__ import annotations

import os
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from ..._core import devices, ledger, state, usage, views
from ..._core.registry import Hook, Patch, Record, emulated
from ..._core.wrappers import Args, Kwargs, shown_property, wrap_unless_native

_VARIABLE = "DS_ACCELERATOR"


def _choose_accelerator(module: ModuleType) -> None:
    """Left to itself it takes the first plugin that it can import, whichever backend is in use."""
    backend = state.bound()
    if os.environ.get(_VARIABLE, "cuda") == "cuda":
        is_legacy = views.module_is_legacy("deepspeed")
        ledger.set_variable(_VARIABLE, "cuda" if is_legacy else backend.device_type)


@torch.no_grad()
def _multi_tensor_adam(
    chunk_size: int,
    overflow: torch.Tensor,
    tensors: list[list[torch.Tensor]],
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    step: int,
    decoupled: int,
    bias_correction: int,
    weight_decay: float,
) -> None:
    first, second = (1 - beta**step if bias_correction else 1 for beta in (beta1, beta2))
    for stored in zip(*tensors, strict=True):
        gradient, *working = (tensor.float() for tensor in stored)  # as the kernel computes
        weight, mean, square = working
        if not decoupled:
            gradient = gradient.add(weight, alpha=weight_decay)
        mean.lerp_(gradient, 1 - beta1)
        square.mul_(beta2).addcmul_(gradient, gradient, value=1 - beta2)
        if decoupled:
            weight.mul_(1 - lr * weight_decay)
        weight.addcdiv_(mean, (square / second).sqrt_().add_(eps), value=-lr / first)
        for target, result in zip(stored[1:], working, strict=True):
            if target is not result:
                target.copy_(result)


def _load_operator(wrapped: Any, builder: Any, args: Args, kwargs: Kwargs) -> Any:
    """The default optimizer is the one CUDA operator that ZeRO cannot do without."""
    if builder.name != "fused_adam":
        return wrapped(*args, **kwargs)
    usage.note("deepspeed.ops.adam.FusedAdam", emulated("computed with torch's operators"))
    return SimpleNamespace(multi_tensor_adam=_multi_tensor_adam)


def _shown(device: Any) -> Any:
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
