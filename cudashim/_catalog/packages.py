"""The one table of other people's packages. The runtime, pip and the scanner all read it."""

from __future__ import annotations

import functools
import os
import re
import sys
from typing import NamedTuple

from .._core.folders import package_folders

_VENDORS = ("xpu", "npu", "mlu", "musa", "hpu", "mps")


class Package(NamedTuple):
    module: str  # what a program imports
    native: bool = False  # it sees the real device on every backend
    native_on: tuple[str, ...] = ()  # the backends that it has tested paths of its own for
    cuda_only: bool = False  # as published, it works only on an NVIDIA machine
    # Our records for it hold from the first, and before the second.
    versions: tuple[str, str] | None = None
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
    Package("nvidia", native=True, cuda_only=True),  # Triton 3.2 loads its driver under this name
    *_each("torchao kernels", native=True),
    *_each(
        "torchvision.extension torchvision.ops torchaudio._extension", native=True, reserved=True
    ),
    *_each(
        """apex amp_C causal_conv1d cuda.bindings cuda.core cudf cuml cupy cupyx deep_gemm
        diff_gaussian_rasterization flash_attn_interface flashinfer GPUtil gpustat
        numba.cuda nvdiffrast nvidia_smi pycuda pynvml simple_knn tensorrt tinycudann
        torch_tensorrt transformer_engine dropout_layer_norm rotary_emb fused_dense_lib
        xentropy_cuda_lib flash_attn_2_cuda flash_attn_cuda selective_scan_cuda causal_conv1d_cuda
        sageattention cutlass quack tilelang spconv gsplat""",
        cuda_only=True,
    ),
    Package("transformers", native_on=_VENDORS, versions=("4.40", "6")),
    Package("accelerate", native_on=_VENDORS, versions=("1.0", "2")),
    Package("deepspeed", native_on=("xpu", "npu", "mlu", "hpu", "mps")),
    Package("diffusers", native_on=_VENDORS, versions=("0.30", "1")),
)
BY_MODULE = {package.module: package for package in TABLE}


class StandIn(NamedTuple):
    """Something of an NVIDIA machine's that we provide when asked, from a folder of `_provided`."""

    name: str  # what `--provide` calls it
    route: str  # how the work gets done, for the report
    version: str | None = None  # the release that it follows
    # What programs import, each from the folder of that name. With none, its folder has
    # `activate()`, or programs in `bin`.
    modules: tuple[str, ...] = ()
    copies: tuple[str, ...] = ()  # other names under which the first module is shipped
    distributions: tuple[str, ...] = ()  # what pip calls it, the usual name first
    repositories: tuple[str, ...] = ()  # its names in git URLs, where they differ
    requires: tuple[str, ...] = ()  # what the real one brings along, and programs count on
    driver: str | None = None  # the real package is of no use without this library

    @property
    def folder(self) -> str:
        return self.name.replace("-", "_")


_ATTENTION = "the backend's fused attention, else SDPA, else a chunked computation"
STAND_INS = {
    stand_in.name: stand_in
    for stand_in in (
        StandIn(
            "flash_attn",
            _ATTENTION,
            "2.8.3",
            modules=("flash_attn", "dropout_layer_norm", "rotary_emb", "xentropy_cuda_lib"),
            distributions=("flash-attn",),
            repositories=("flash-attention",),
            requires=("einops",),
        ),
        StandIn(
            "flash_attn_interface",
            _ATTENTION,
            "3.0.0b1",
            modules=("flash_attn_interface", "flash_attn_3"),
            distributions=("flash-attn-3",),
            requires=("einops",),
        ),
        StandIn(
            "sageattention",
            _ATTENTION,
            "2.2.0",
            modules=("sageattention",),
            distributions=("sageattention",),
        ),
        StandIn(
            "selective_scan_cuda",
            "Mamba's scan, from torch's own operators",
            modules=("selective_scan_cuda",),
        ),
        StandIn(
            "causal_conv1d",
            "torch's own operators",
            "1.6.1",
            modules=("causal_conv1d", "causal_conv1d_cuda"),
            distributions=("causal-conv1d",),
        ),
        StandIn(
            "xformers",
            _ATTENTION,
            "0.0.32",
            modules=("xformers",),
            distributions=("xformers",),
        ),
        StandIn(
            "apex",
            "the backend's fused Adam and norms, else torch's own operators",
            "0.1",
            modules=("apex", "amp_C", "apex_C", "fused_layer_norm_cuda"),
            distributions=("apex", "nvidia-apex"),
        ),
        StandIn(
            "pynvml",
            "the backend's own device and memory figures",
            "13.580.82",
            modules=("pynvml",),
            copies=("nvidia_smi", "ray._private.thirdparty.pynvml"),
            distributions=("nvidia-ml-py", "pynvml", "nvidia-ml-py3"),
            driver="libnvidia-ml.so.1",
        ),
        StandIn("nvidia-smi", "the backend's own device and memory figures"),
        StandIn("triton", "the backend's Triton, else Triton's interpreter on the host"),
        StandIn("nvcc", "CUDA sources are compiled for the host, and run there"),
    )
}


def canonical(distribution: str) -> str:
    """As `packaging` spells it, which is too slow to import in every child process."""
    return re.sub(r"[-_.]+", "-", distribution).lower()


def stand_in_for_module(module: str) -> StandIn | None:
    """The stand-in that a module, or any dotted name, falls under."""
    for stand_in in STAND_INS.values():
        names = (*stand_in.modules, *stand_in.copies, stand_in.name)
        if any(f"{module}.".startswith(f"{name}.") for name in names):
            return stand_in
    return None


def stand_in_for_distribution(name: str) -> StandIn | None:
    """The stand-in that replaces a requirement, given its name or that of its git repository."""
    for stand_in in STAND_INS.values():
        if canonical(name) in (*stand_in.distributions, *stand_in.repositories):
            return stand_in
    return None


def find(module: str) -> Package | None:
    """The entry that a module, or any dotted name, falls under."""
    while module and module not in BY_MODULE:
        module = module.rpartition(".")[0]
    return BY_MODULE.get(module)


def is_native(module: str) -> bool:
    """Whether a module belongs to a package that sees the real device on every backend."""
    package = find(module)
    return package is not None and package.native and is_the_published_one(package)


def is_the_published_one(package: Package) -> bool:
    """False where a program has a module of its own with that name, such as `kernels.py`."""
    name = package.module.partition(".")[0]
    namespace = getattr(sys.modules.get(name), "__dict__", {})
    path = namespace.get("__file__") or next(iter(namespace.get("__path__", ())), None)
    return package.reserved or path is None or _is_installed_at(name, path)


@functools.cache
def _is_installed_at(name: str, path: str) -> bool:
    ours = os.path.dirname(os.path.dirname(__file__)) + os.sep
    if path.startswith((ours, *package_folders())):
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
