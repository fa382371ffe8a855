"""What the installer and scan know of requirements, by the names that pip uses."""

from __future__ import annotations

import re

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
    |mamba-ssm|causal-conv1d|deep-gemm|flash-attn-[34]|flashinfer(-.+)?|sageattention
    |diff-gaussian-rasterization|simple-knn|nvdiffrast|tinycudann|tiny-cuda-nn|numba-cuda
"""
_TORCH_COMPANIONS = r"""
    torch(vision|audio|text|codec)?|torch-(npu|mlu|mlu-ops|musa|xla)|habana-torch-.+
    |intel-extension-for-pytorch|oneccl-bind-pt|(pytorch-)?triton(-xpu|-ascend|-rocm)?
"""


def is_nvidia_runtime(distribution: str) -> bool:
    """Whether it only ships NVIDIA's libraries, which nothing uses without their GPU."""
    return bool(re.fullmatch(_NVIDIA_RUNTIME, canonical(distribution), re.VERBOSE))


def is_cuda_only(distribution: str) -> bool:
    """Whether it cannot be built or used without CUDA, and has no stand-in."""
    return bool(re.fullmatch(_CUDA_ONLY, canonical(distribution), re.VERBOSE))


def goes_with_torch(distribution: str) -> bool:
    """Whether it is torch, or is built for one release of torch."""
    return bool(re.fullmatch(_TORCH_COMPANIONS, canonical(distribution), re.VERBOSE))
