"""The folder that stands in for a CUDA installation."""

from __future__ import annotations

import functools
from pathlib import Path

from cudashim._backends.nominal import CUDA_VERSION
from cudashim._build.cache import cached, digest

RUNTIME = Path(__file__).parent / "csrc"

# Each of ours, and the headers that it answers for.
_HEADERS = {
    "runtime_api.h": """cuda.h cuda_runtime.h cuda_runtime_api.h device_launch_parameters.h
        device_functions.h device_atomic_functions.h driver_types.h driver_functions.h
        builtin_types.h host_defines.h math_functions.h cuda_profiler_api.h cuda_pipeline.h
        cuda_pipeline_primitives.h cuda_device_runtime_api.h sm_20_atomic_functions.h
        sm_30_intrinsics.h sm_61_intrinsics.h vector_types.h vector_functions.h nvToolsExt.h
        nvtx3/nvToolsExt.h""",
    "constants.h": "math_constants.h",
    "half_names.h": "cuda_fp16.h cuda_fp16.hpp cuda_bf16.h cuda_bf16.hpp",
    "groups.h": "cooperative_groups.h cooperative_groups/reduce.h cooperative_groups/scan.h",
    "torch_cuda.h": """c10/cuda/CUDAGuard.h c10/cuda/CUDAStream.h c10/cuda/CUDAException.h
        c10/cuda/CUDAFunctions.h c10/cuda/CUDAMacros.h c10/cuda/CUDACachingAllocator.h
        ATen/cuda/CUDAContext.h ATen/cuda/CUDAContextLight.h ATen/cuda/CUDAEvent.h
        ATen/cuda/Exceptions.h ATen/cuda/CUDAUtils.h ATen/cuda/ATenCUDAGeneral.h
        ATen/cuda/CUDABlas.h ATen/cuda/CUDAGeneratorImpl.h ATen/cuda/CUDAGraphsUtils.cuh
        ATen/CUDAGeneratorImpl.h""",
    "torch_atomics.h": "ATen/cuda/Atomic.cuh THC/THCAtomics.cuh ATen/native/cuda/KernelUtils.cuh",
    "torch_helpers.h": "ATen/cuda/CUDAApplyUtils.cuh ATen/cuda/detail/IndexUtils.cuh",
    "thc.h": "THC/THC.h THC/THCGeneral.h THC/THCDeviceUtils.cuh THC/THCNumerics.cuh",
}
# Sources often include these and use nothing from them. They also hide a real toolkit's.
_UNAVAILABLE = """cublas.h cublas_v2.h cublasLt.h cudnn.h cusparse.h cusparse_v2.h cusolverDn.h
    cufft.h curand.h curand_kernel.h nccl.h nvrtc.h mma.h cuda_fp8.h texture_types.h
    cuda_texture_types.h texture_fetch_functions.h cub/cub.cuh thrust/device_vector.h
    thrust/host_vector.h thrust/device_ptr.h thrust/execution_policy.h thrust/sort.h
    thrust/reduce.h thrust/scan.h thrust/sequence.h thrust/extrema.h thrust/tuple.h"""

# These take in all of torch's C++ front end, which few sources use. See preprocess.py.
_UMBRELLAS = "extension.h all.h torch.h python.h serialize/tensor.h"

_NVCC = f"""#!/bin/sh
case "$1" in -V|--version)
    echo "nvcc: cudashim's stand-in, which builds for the host"
    echo "Cuda compilation tools, release {CUDA_VERSION}, V{CUDA_VERSION}.0"
    exit 0
esac
echo "cudashim: nvcc is provided only through torch.utils.cpp_extension." >&2
exit 1
"""


@functools.cache
def fingerprint(*patterns: str) -> str:
    files = [path for pattern in patterns for path in RUNTIME.parent.glob(pattern)]
    return digest(*(path.read_bytes() for path in sorted(files)))


def home() -> Path:
    files = {
        **{f"include/{name}": "namespace nvcuda {}\n" for name in _UNAVAILABLE.split()},
        **{
            f"include/{name}": f"#include <cudashim/{ours}>\n"
            for ours, names in _HEADERS.items()
            for name in names.split()
        },
        **{f"lean/torch/{name}": "" for name in _UMBRELLAS.split()},
        # torch's reductions need only this much of Thrust.
        "include/thrust/pair.h": "#include <utility>\nnamespace thrust { using std::pair; }\n",
        "bin/nvcc": _NVCC,
    }

    def make(folder: Path) -> None:
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        (folder / "bin/nvcc").chmod(0o700)

    return cached(f"toolkit-{digest(files)}", make)
