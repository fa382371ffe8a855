"""DLPack. A capsule names the real device, since a library that took it for CUDA's would crash."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.utils.dlpack import DLDeviceType

from ..._core import devices, private
from ..._core.registry import Patch, Record
from ..._core.wrappers import KEYWORD_ONLY, Args, Kwargs, converting, wrap_unless_native
from . import reads


def _device(wrapped: Callable[..., Any], tensor: torch.Tensor, args: Args, kwargs: Kwargs) -> Any:
    try:
        return wrapped(*args, **kwargs)
    except ValueError:  # torch knows an out-of-tree device only before a plugin has renamed it
        real = reads.real_device(tensor)
        if real.type != private.get_privateuse1_backend_name():
            raise
        return DLDeviceType.kDLExtDev, real.index


PATCHES: list[Record] = [
    Patch("torch:Tensor.__dlpack_device__", wrap_unless_native(_device)),
    Patch(
        "torch.utils.dlpack:from_dlpack",
        converting("device", devices.translate, position=KEYWORD_ONLY),
        aliases=("torch",),
    ),
]
