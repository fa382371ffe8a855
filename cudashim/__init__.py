"""Run unmodified CUDA-only PyTorch programs on whatever the machine has."""

from typing import Any

from ._api import (
    active_backend,
    install,
    is_installed,
    real_device,
    register_backend,
    report,
    set_cuda_visible_devices,
    set_visible_devices,
    supports_dtype,
    uninstall,
)
from ._core.errors import CudaShimWarning
from ._core.views import native

__version__ = "0.1.0"
__all__ = [
    "CudaShimWarning",
    "active_backend",
    "install",
    "is_installed",
    "native",
    "real_device",
    "register_backend",
    "report",
    "set_cuda_visible_devices",
    "set_visible_devices",
    "supports_dtype",
    "uninstall",
]


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext cudashim`"""
    install()


def unload_ipython_extension(shell: Any) -> None:
    uninstall()


def pytest_load_initial_conftests() -> None:
    """`pytest -p cudashim`: install before any conftest imports torch."""
    install()
