"""A real PrivateUse1 device over host memory. It knows nothing of the shim."""

from __future__ import annotations

import os
from collections.abc import Callable
from types import ModuleType


def _read_own_variable(count: int) -> list[int]:
    """SIM_VISIBLE_DEVICES lists physical ids, and ends at the first entry that is not a new one."""
    value = os.environ.get("SIM_VISIBLE_DEVICES")
    if value is None:
        return list(range(count))
    visible: list[int] = []
    for entry in value.split(","):
        if not entry.strip().isdecimal() or int(entry) >= count or int(entry) in visible:
            break
        visible.append(int(entry))
    return visible


def load(
    name: str = "sim",
    *,
    devices: int = 2,
    memory: int = 8 << 30,
    float64: bool = True,
    fallback: bool = True,
    read_visible: Callable[[int], list[int]] = _read_own_variable,
    dress: Callable[[ModuleType], ModuleType] | None = None,
) -> ModuleType:
    """Register the device with torch as `name`, and return its module.

    `read_visible` and `dress` let it stand in for a vendor's device and `torch.<name>` module.
    Without `fallback`, it has no kernel for other libraries' operators, as some vendors' have none.
    """
    import torch

    from . import device_module, python_kernels, runtime

    taken = torch._C._get_privateuse1_backend_name()
    if taken != "privateuseone":
        raise RuntimeError(
            f"torch allows one out-of-tree device, and {taken!r} is already loaded. To keep its "
            "plugin out, run `export TORCH_DEVICE_BACKEND_AUTOLOAD=0`, and do not import it."
        )
    runtime.open_library(name, devices, memory, float64, fallback, read_visible)
    torch.utils.rename_privateuse1_backend(name)
    module = dress(device_module) if dress else device_module
    torch._register_device_module(name, module)
    torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
    python_kernels.register()
    return module
