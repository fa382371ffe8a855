"""The one table of other people's packages. The views, the library records and the scanner all read it."""

from __future__ import annotations

import functools
import os
import sys
from typing import NamedTuple

_VENDORS = ("xpu", "npu", "mlu", "musa", "hpu", "mps")


class Package(NamedTuple):
    module: str  # what a program imports
    native: bool = False  # it sees the real device on every backend
    native_on: tuple[str, ...] = ()  # the backends that it has tested paths of its own for
    cuda_only: bool = False  # as published, it works only on an NVIDIA machine
    versions: tuple[str, str] | None = (
        None  # our records for it hold from the first, and before the second
    )
    reserved: bool = False  # no program would give a module of its own this name


def _each(modules: str, **facts: bool) -> list[Package]:
    return [Package(module, **facts) for module in modules.split()]  # type: ignore[arg-type]


TABLE = (
    *_each("torch functorch torchgen cudashim", native=True, reserved=True),
    # Vendors' own packages. Their compiler workers are child processes, which get the shim too.
    *_each(
        """torch_npu torchair torch_mlu torch_mlu_ops torch_musa habana_frameworks torch_xla
        intel_extension_for_pytorch oneccl_bindings_for_pytorch""",
        native=True,
        reserved=True,
    ),
    *_each("te tbe", native=True),
    # These load device kernels of their own, and must not look for CUDA ones.
    *_each("triton bitsandbytes flash_attn xformers", native=True, cuda_only=True),
    *_each("torchao kernels deepspeed.accelerator", native=True),
    *_each(
        "torchvision.extension torchvision.ops torchaudio._extension", native=True, reserved=True
    ),
    *_each(
        """apex amp_C causal_conv1d cuda.bindings cuda.core cudf cuml cupy cupyx deep_gemm
        diff_gaussian_rasterization flash_attn_interface flashinfer GPUtil gpustat mamba_ssm
        numba.cuda nvdiffrast nvidia nvidia_smi pycuda pynvml simple_knn tensorrt tinycudann
        torch_tensorrt transformer_engine""",
        cuda_only=True,
    ),
    Package("transformers", native_on=_VENDORS, versions=("4.40", "6")),
    Package("accelerate", native_on=_VENDORS, versions=("1.0", "2")),
    Package("diffusers", native_on=_VENDORS, versions=("0.30", "1")),
)
BY_MODULE = {package.module: package for package in TABLE}


def find(module: str) -> Package | None:
    """The entry that a module, or any dotted name, falls under."""
    while module and module not in BY_MODULE:
        module = module.rpartition(".")[0]
    return BY_MODULE.get(module)


def is_the_published_one(package: Package) -> bool:
    """False where a program has a module of its own with the package's name, such as `kernels.py`."""
    name = package.module.partition(".")[0]
    namespace = getattr(sys.modules.get(name), "__dict__", {})
    path = namespace.get("__file__") or next(iter(namespace.get("__path__", ())), None)
    return package.reserved or path is None or _is_installed_at(name, path)


@functools.cache
def _is_installed_at(name: str, path: str) -> bool:
    ours = os.path.dirname(os.path.dirname(__file__)) + os.sep
    if "-packages" + os.sep in path or path.startswith(ours):
        return True
    # Elsewhere it may still be an editable install, or one in a folder on PYTHONPATH.
    import json
    from importlib import metadata
    from pathlib import Path

    file = Path(path).absolute()
    for distribution in metadata.distributions(name=name):
        source = json.loads(distribution.read_text("direct_url.json") or "{}").get("url")
        home = Path(str(distribution.locate_file(""))).absolute()
        if home in file.parents or (source and file.as_uri().startswith(f"{source}/")):
            return True
    return False
