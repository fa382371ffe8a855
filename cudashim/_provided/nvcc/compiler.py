"""Run the host's C++ compiler, several at a time, and leave none running after Ctrl-C."""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import TypeVar

import torch

from cudashim._patches.cuda.extensions import CudaBuildError
from cudashim._patches.cuda.probes import CUDA_VERSION

from . import flags, toolkit
from .refusals import Failed

_Result = TypeVar("_Result")
TORCH = Path(torch.__file__).parent


def _command() -> list[str]:
    chosen = shlex.split(os.environ.get("CXX", "")) or None
    candidates = [chosen] if chosen else [[name] for name in ("c++", "g++", "clang++")]
    found = next((command for command in candidates if shutil.which(command[0])), None)
    if found is None:
        raise CudaBuildError(
            f"cudashim: --provide nvcc needs a C++ compiler, and {candidates[0][0]} was not found. "
            "Install g++ or clang++, or set CXX."
        )
    return found


class Compiler:
    def __init__(self, shows_progress: bool) -> None:
        self._shows_progress = shows_progress
        self._command = _command()
        self._running: set[subprocess.Popen[bytes]] = set()
        self._stopped = False
        self._environment = {**os.environ, "LC_ALL": "C"}  # its messages are read below
        for name in ("CPATH", "CPLUS_INCLUDE_PATH"):
            folders = self._environment.pop(name, "").split(os.pathsep)
            if kept := [folder for folder in folders if folder and flags.is_programs_own(folder)]:
                self._environment[name] = os.pathsep.join(kept)
        self.version = self.run("--version")
        self.is_gcc = "clang" not in self.version
        major, minor = map(int, CUDA_VERSION.split("."))
        self.common = [
            "-std=gnu++20" if torch.__version__ >= "2.10" else "-std=gnu++17",
            f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
            f"-DCUDASHIM_CUDA_VERSION={1000 * major + 10 * minor}",
            "-DTORCH_API_INCLUDE_EXTENSION_H",
            *"-fPIC -pthread -w -Wno-narrowing -fpermissive".split(),
            # Kernels cast pointers freely, and no GPU sets errno or traps.
            *"-fno-strict-aliasing -fno-math-errno -fno-trapping-math -ffp-contract=off".split(),
            "-O2",  # for every source: GCC cannot mix levels with one precompiled header
        ]
        if self.is_gcc:
            self.common += "-ftree-vectorize -fvect-cost-model=dynamic -fsplit-loops".split()
            self.common += ["-funswitch-loops", "--param=vect-max-version-for-alias-checks=40"]

    def say(self, message: str) -> None:
        if self._shows_progress:
            sys.stderr.write(f"cudashim: {message}\n")
            sys.stderr.flush()

    def identity(self) -> tuple[object, ...]:
        build = (torch.__version__, torch.version.git_version, str(TORCH), sys.version)
        return (self._command, self.version, self.common, build, os.uname().machine)

    @staticmethod
    def includes(with_torch: bool) -> list[str]:
        folders = [toolkit.RUNTIME, toolkit.home() / "include"]
        if with_torch:
            # Some conda builds keep torch's headers in the environment's own folder.
            root = TORCH if (TORCH / "include/ATen/core").is_dir() else Path(sys.base_prefix)
            folders += [root / "include", root / "include/torch/csrc/api/include"]
            if not (root / "include/pybind11").is_dir():  # others keep only pybind11's there
                folders.append(Path(sys.base_prefix, "include"))
            folders.append(Path(sysconfig.get_path("include", scheme="posix_prefix")))
        return [f"-isystem{folder}" for folder in folders]

    def run(self, *arguments: object) -> str:
        # Its own process group, so that the driver's children can be ended with it.
        process = subprocess.Popen(
            [*self._command, *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=self._environment,
            start_new_session=True,
        )
        with process:
            self._running.add(process)
            try:
                if self._stopped:
                    self._stop()
                output = process.communicate()[0].decode(errors="replace")
            except BaseException:
                self._stop()
                raise
            finally:
                self._running.discard(process)
        if process.returncode:
            raise Failed(output or f"{self._command[0]} ended with status {process.returncode}")
        return output

    def _stop(self) -> None:
        self._stopped = True
        for process in list(self._running):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)

    def in_parallel(self, jobs: Sequence[Callable[[], _Result]]) -> list[_Result]:
        limit = os.environ.get("MAX_JOBS", "")
        workers = int(limit) if limit.isdecimal() else min(os.cpu_count() or 1, 8)
        with ThreadPoolExecutor(max(1, workers)) as pool:
            futures = [pool.submit(job) for job in jobs]
            try:
                for future in as_completed(futures):
                    future.result()
            except BaseException:
                self._stop()
                pool.shutdown(cancel_futures=True)
                raise
        return [future.result() for future in futures]
