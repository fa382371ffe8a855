"""What a program is told when it asks Triton's driver about the GPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import wrapt
from triton.backends.compiler import GPUTarget

from cudashim._backends import nominal
from cudashim._core import ledger, state, views


def show_cuda(driver: type) -> None:
    """Triton itself still gets the truth, and so does not choose PTX or NVIDIA's compiler."""

    def target() -> GPUTarget:
        major, minor = nominal.capability()
        return GPUTarget("cuda", 10 * major + minor, 32)

    def device() -> torch.device:
        return torch.device("cuda", state.bound().current_device())

    for name, answer in (("get_current_target", target), ("get_active_torch_device", device)):

        def around(
            wrapped: Callable[..., Any],
            instance: object,
            args: Any,
            kwargs: Any,
            answer: Any = answer,
        ) -> Any:
            is_legacy = views.frame_is_legacy(views.outside_caller())
            return answer() if is_legacy else wrapped(*args, **kwargs)

        if hasattr(driver, name):
            ledger.set_attribute(driver, name, wrapt.FunctionWrapper(getattr(driver, name), around))
