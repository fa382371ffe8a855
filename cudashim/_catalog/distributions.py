"""What the installer and scan know of requirements, by the names that pip uses."""

from __future__ import annotations

import re
from typing import NamedTuple

from .packages import canonical

# Requirements, as patterns over canonical names.
_NVIDIA_RUNTIME = r"""
    nvidia-(cuda-.+|cublas|cudnn|cufft|cufile|curand|cusolver|cusparse|cusparselt|nccl|nvjitlink
        |nvjpeg|nvshmem|nvtx|nvvm|npp|nvfatbin|pyindex)(-cu\d+)?
    |cuda-(toolkit|bindings|pathfinder|python)|cudatoolkit
"""
_CUDA_ONLY = r"""
    cupy(-cuda.+)?|pycuda|(cudf|cuml|cugraph|faiss-gpu|spconv|cumm|nvidia-dali)-cu(da)?\d+
    |cudf|cuml|faiss-gpu|(torch-)?tensorrt(-.+)?|nvidia-tensorrt|transformer-engine(-.+)?
    |deep-gemm|flash-attn-4|flashinfer(-.+)?
    |diff-gaussian-rasterization|simple-knn|nvdiffrast|tinycudann|tiny-cuda-nn|numba-cuda
"""
_TORCH_COMPANIONS = r"""
    torch(vision|audio|text|codec)?|torch-(npu|mlu|mlu-ops|musa|xla)|habana-torch-.+
    |intel-extension-for-pytorch|oneccl-bind-pt|(pytorch-)?triton(-xpu|-ascend|-rocm)?
"""
# These guard connections, so old ones are unsafe.
GUARDS = frozenset("certifi urllib3 requests cryptography pyopenssl truststore idna pip".split())
NEVER_DATED = GUARDS | {"setuptools", "wheel"}
# These publish compiled wheels, yet their source installs in seconds, with or without a compiler.
# It matters most for PyYAML, whose first wheels for today's Pythons refuse `yaml.load(file)`.
OPTIONALLY_COMPILED = frozenset("pyyaml markupsafe simplejson sqlalchemy tornado wrapt".split())
# Switches that leave out an extension that we stand in for, and the download of a built one.
BUILD_SWITCHES = {"MAMBA_FORCE_BUILD": "TRUE", "MAMBA_SKIP_CUDA_BUILD": "TRUE"}
# What programs use of these, where importing the package itself proves too little.
TELLING_MODULES = {
    "matplotlib": "matplotlib.pyplot",
    "protobuf": "google.protobuf.descriptor",
    "scikit-image": "skimage.transform",
    "scipy": "scipy.signal",
    "tensorboard": "tensorboard.summary.writer.event_file_writer",
}


class Original(NamedTuple):
    """How to tell the package that a stand-in replaces from another of the same name."""

    owners: tuple[str, ...]  # of its repository, in lower case
    paths: tuple[str, ...]  # its source, and so any fork, has one of these


ORIGINALS = {
    "apex": Original(("nvidia",), ("apex/amp", "apex/multi_tensor_apply")),
    "flash_attn": Original(("dao-ailab", "hazyresearch"), ("flash_attn/flash_attn_interface.py",)),
    "flash_attn_interface": Original(("dao-ailab",), ("flash_attn_interface.py",)),
    "sageattention": Original(("thu-ml",), ("sageattention/core.py",)),
    "causal_conv1d": Original(("dao-ailab",), ("causal_conv1d/causal_conv1d_interface.py",)),
    "xformers": Original(("facebookresearch",), ("xformers/ops", "xformers/components")),
    "pynvml": Original(("gpuopenanalytics", "nicolargo"), ("pynvml/smi.py", "pynvml_utils")),
}
# The versions that those packages have had. A name that starts with "nvidia" speaks for itself.
NUMBERING = {
    "apex": "==0.1",
    "flash-attn": "<=3.0.0rc1",
    "flash-attn-3": ">=2.999,<4",
    "sageattention": ">=2,<4",  # the first series is Triton code, which needs no stand-in
    "causal-conv1d": "<2",
    "xformers": "<0.1",
    "pynvml": ">=8,<20",
}


def cpu_twin(distribution: str) -> str | None:
    """The distribution that gives the same import without CUDA."""
    twins = {"faiss": "faiss-cpu", "onnxruntime": "onnxruntime"}
    match = re.fullmatch(r"(\w+)-gpu(-cu\d+)?", canonical(distribution))
    return twins.get(match[1]) if match else None


def is_nvidia_runtime(distribution: str) -> bool:
    """Whether it only ships NVIDIA's libraries, which nothing uses without their GPU."""
    return bool(re.fullmatch(_NVIDIA_RUNTIME, canonical(distribution), re.VERBOSE))


def is_cuda_only(distribution: str) -> bool:
    """Whether it cannot be built or used without CUDA, and has no stand-in."""
    return bool(re.fullmatch(_CUDA_ONLY, canonical(distribution), re.VERBOSE))


def goes_with_torch(distribution: str) -> bool:
    """Whether it is torch, or is built for one release of torch."""
    return bool(re.fullmatch(_TORCH_COMPANIONS, canonical(distribution), re.VERBOSE))
