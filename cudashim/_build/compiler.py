"""Run the host's C++ compiler, several at a time, and leave none running after Ctrl-C."""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import TypeVar

import torch

from .._core.errors import BuildError

_Result = TypeVar("_Result")
TORCH = Path(torch.__file__).parent
ABI_FLAG = f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"
# Some conda builds keep torch's libraries and headers in the environment's own folders.
LIBRARY_FLAGS = (f"-L{TORCH / 'lib'}", f"-L{sys.base_prefix}/lib")
_MOST_JOBS = 8  # each compiler takes about 1 GB


class Failed(Exception):
    """Holds the compiler's output, and the lines that probably caused it."""

    def __init__(self, output: str, suspected: Sequence[str] = ()) -> None:
        self.output, self.suspected = output, list(suspected)


def torch_headers() -> list[Path]:
    """The folders that hold torch's headers."""
    root = TORCH if (TORCH / "include/ATen/core").is_dir() else Path(sys.base_prefix)
    return [root / "include", root / "include/torch/csrc/api/include"]


def job_limit() -> int:
    """How many compilers may run at once: `MAX_JOBS`, as for torch's own builds, or the cores."""
    limit = os.environ.get("MAX_JOBS", "").strip()
    if limit.isdecimal():
        return max(1, int(limit))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_JOBS)


def _install_command() -> str:
    if sys.platform == "darwin":
        return "xcode-select --install"
    return "dnf install gcc-c++" if shutil.which("dnf") else "apt-get install g++"


def find(needed_by: str) -> list[str]:
    """The command that runs the compiler: `CXX`, or the first of the usual ones."""
    chosen = shlex.split(os.environ.get("CXX", ""))
    for command in [chosen] if chosen else [["c++"], ["g++"], ["clang++"]]:
        if shutil.which(command[0]):
            return command
    missing = f"CXX={chosen[0]} was not found" if chosen else "none is on PATH"
    raise BuildError(
        f"cudashim: {needed_by} needs a C++ compiler, and {missing}. "
        f"Install one with `{_install_command()}`, or set CXX."
    )


class Compiler:
    """One build's compiler processes. `needed_by` names the build if there is no compiler."""

    def __init__(self, needed_by: str, shows_progress: bool) -> None:
        self.command = find(needed_by)
        self.environment = {**os.environ, "LC_ALL": "C"}  # so that its messages can be parsed
        self._shows_progress = shows_progress
        self._running: set[subprocess.Popen[bytes]] = set()
        self._stopped = False

    def say(self, message: str) -> None:
        if self._shows_progress:
            sys.stderr.write(f"cudashim: {message}\n")
            sys.stderr.flush()

    def run(self, *arguments: object) -> str:
        """Call the compiler, and return what it printed. Raises `Failed`."""
        # Its own process group, so that the driver's children can be ended with it.
        process = subprocess.Popen(
            [*self.command, *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=self.environment,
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
            raise Failed(output or f"{self.command[0]} ended with status {process.returncode}")
        return output

    def _stop(self) -> None:
        self._stopped = True
        for process in list(self._running):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)

    def in_parallel(self, jobs: Sequence[Callable[[], _Result]]) -> list[_Result]:
        """Run jobs that call the compiler, `MAX_JOBS` at a time. One failure stops them all."""
        with ThreadPoolExecutor(job_limit()) as pool:
            futures = [pool.submit(job) for job in jobs]
            try:
                for future in as_completed(futures):
                    future.result()
            except BaseException:
                self._stop()
                pool.shutdown(cancel_futures=True)
                raise
        return [future.result() for future in futures]
