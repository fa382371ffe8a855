"""Real CUDA or ROCm, which is left alone, and how to find it without starting its driver."""

from __future__ import annotations

import glob
import os
import sys

from .._core.lazy import torch
from .base import Backend
from .installed import folder_of

_SIGNS = {
    "cuda": (
        "0x10de",
        (
            "proc/driver/nvidia/gpus/*",
            "dev/nvidia[0-9]*",
            "dev/nvgpu",
            "dev/nvhost-gpu",
            "usr/lib/wsl/lib/libcuda.so*",
            "usr/lib/wsl/drivers/*/libcuda.so*",  # all that a container under WSL 2 is given
        ),
        "nvcuda.dll",
    ),
    "hip": ("0x1002", ("dev/kfd",), "amdhip64*.dll"),
}
_GPU_CLASSES = ("0x03", "0x12")  # display controllers and processing accelerators
_ROOT = "/"


class CudaBackend(Backend):
    name = "cuda"
    collectives = "nccl"

    def device_count(self) -> int:
        return torch.cuda.device_count()

    def supports_dtype(self, dtype: torch.dtype, index: int) -> bool:
        if dtype is torch.bfloat16:  # torch's own probe allocates
            return bool(torch.version.hip) or torch.cuda.get_device_capability(index) >= (8, 0)
        return super().supports_dtype(dtype, index)


def _read(path: str) -> str:
    try:
        with open(path) as file:
            return file.read().strip()
    except OSError:
        return ""


def _version_facts() -> dict[str, object]:
    """torch.version, even before torch is imported."""
    if "torch.version" in sys.modules:
        return vars(sys.modules["torch.version"])
    import runpy

    folder = folder_of("torch")
    return runpy.run_path(os.path.join(folder, "version.py")) if folder else {}


def built_for() -> str | None:
    facts = _version_facts()
    return next((kind for kind in ("hip", "cuda") if facts.get(kind)), None)


def gpu_present() -> bool:
    """Whether the machine has a GPU that this torch is built for, even hidden or driverless."""
    present = list(filter(_has_gpu_of, _SIGNS))  # first, since asking torch's files takes longer
    return bool(present) and built_for() in present


def _has_gpu_of(kind: str) -> bool:
    vendor, files, library = _SIGNS[kind]
    if os.name == "nt":
        return bool(
            glob.glob(
                os.path.join(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32", library)
            )
        )
    return any(glob.glob(os.path.join(_ROOT, pattern)) for pattern in files) or any(
        _read(f"{slot}/vendor") == vendor and _read(f"{slot}/class").startswith(_GPU_CLASSES)
        for slot in glob.glob(os.path.join(_ROOT, "sys/bus/pci/devices/*"))
    )
