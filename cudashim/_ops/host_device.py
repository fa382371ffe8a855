"""The computations that the host device takes from here, since no CPU kernel does them."""

from __future__ import annotations

import torch

from . import batch_norm
from .attention import strips

_libraries: list[torch.library.Library] = []  # kernels live as long as their library does


def equip(device_type: str, collectives: str | None) -> None:
    """Give the loaded host device fused attention, SyncBatchNorm and a collective library.

    They outlast `uninstall()`, as the device and its tensors do.
    """
    if _libraries:
        return
    library = torch.library.Library("aten", "IMPL")
    _libraries.append(library)
    kernels = {**strips.KERNELS, **{kernel.__name__: kernel for kernel in batch_norm.KERNELS}}
    for name, kernel in kernels.items():
        library.impl(name, kernel, "PrivateUse1")
    if collectives and torch.distributed.is_available():
        from .collectives import staged

        staged.register(collectives, device_type, "PrivateUse1")
