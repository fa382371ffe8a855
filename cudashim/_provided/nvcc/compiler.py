"""The host's C++ compiler, set up for CUDA sources."""

from __future__ import annotations

import os
import sys
import sysconfig
from pathlib import Path

import torch

from cudashim._backends.nominal import CUDA_VERSION
from cudashim._build import compiler
from cudashim._build.compiler import ABI_FLAG, TORCH
from cudashim._core import dispatch

from . import flags, toolkit


class Compiler(compiler.Compiler):
    def __init__(self, shows_progress: bool) -> None:
        super().__init__("--provide nvcc", shows_progress)
        for name in ("CPATH", "CPLUS_INCLUDE_PATH"):
            folders = self.environment.pop(name, "").split(os.pathsep)
            if kept := [folder for folder in folders if folder and flags.is_programs_own(folder)]:
                self.environment[name] = os.pathsep.join(kept)
        self.version = self.run("--version")
        self.is_gcc = "clang" not in self.version
        self.device_key = dispatch.own_key()  # torch's C++ name for the backend
        major, minor = map(int, CUDA_VERSION.split("."))
        self.common = [
            "-std=gnu++20" if torch.__version__ >= "2.10" else "-std=gnu++17",
            ABI_FLAG,
            f"-DCUDASHIM_CUDA_VERSION={1000 * major + 10 * minor}",
            f"-DCUDASHIM_DEVICE_TYPE={self.device_key}",
            "-DTORCH_API_INCLUDE_EXTENSION_H",
            *"-fPIC -pthread -w -Wno-narrowing -fpermissive".split(),
            # Kernels cast pointers freely, and no GPU sets errno or traps.
            *"-fno-strict-aliasing -fno-math-errno -fno-trapping-math -ffp-contract=off".split(),
            "-O2",  # for every source: GCC cannot mix levels with one precompiled header
        ]
        if torch.backends.cpu.get_cpu_capability().startswith("AVX"):
            self.common.append("-DCUDASHIM_HAS_AVX2")
        if self.is_gcc:
            self.common += "-ftree-vectorize -fvect-cost-model=dynamic -fsplit-loops".split()
            # Or a division by a zero that it can foresee becomes a trap.
            self.common += ["-fno-isolate-erroneous-paths-dereference"]
            self.common += ["-funswitch-loops", "--param=vect-max-version-for-alias-checks=40"]

    def identity(self) -> tuple[object, ...]:
        build = (torch.__version__, torch.version.git_version, str(TORCH), sys.version)
        return (self.command, self.version, self.common, build, os.uname().machine)

    @staticmethod
    def includes(with_torch: bool) -> list[str]:
        folders = [toolkit.RUNTIME, toolkit.home() / "include"]
        if with_torch:
            folders += compiler.torch_headers()
            if not (compiler.torch_headers()[0] / "pybind11").is_dir():  # conda keeps it apart
                folders.append(Path(sys.base_prefix, "include"))
            folders.append(Path(sysconfig.get_path("include", scheme="posix_prefix")))
        return [f"-isystem{folder}" for folder in folders]
