"""Fetch the torch-npu wheel and compile the mock, once, into .venv-cann in the checkout."""

from __future__ import annotations

import fcntl
import hashlib
import importlib.metadata
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

RELEASE = "2.13.0"  # of both torch and torch-npu
SOURCES = Path(__file__).with_name("csrc")
CACHE = Path(__file__).resolve().parents[2] / ".venv-cann"
# torch_npu links to or opens each of these. All of them lead to the one mock library.
LIBRARIES = (
    "acl_op_compiler acl_tdt_channel ascend_hal ascendcl ge_runner graph hccl nnopbase opapi"
)


class Unavailable(Exception):
    """The environment cannot be made on this machine."""


def obstacle() -> str | None:
    """Why this Python cannot run the wheel over the mock, if it cannot."""
    if sys.platform != "linux":
        return "torch-npu is built for Linux only"
    installed = importlib.metadata.version("torch")
    if installed.partition("+")[0] != RELEASE or any(_torch_folder().glob("lib/libtorch_cuda*")):
        return f"torch-npu {RELEASE} needs a CPU build of torch {RELEASE}, and this is {installed}"
    if not shutil.which("c++"):
        return "the mock needs a C++ compiler: install g++"
    return None


def variables() -> dict[str, str]:
    """The environment variables under which Python finds the wheel, and the wheel the mock."""
    if reason := obstacle():
        raise Unavailable(reason)
    wheel = _cached(f"torch-npu-{RELEASE}-{sys.implementation.cache_tag}", _install_wheel)
    inputs = [path.read_bytes() for path in (Path(__file__), *sorted(SOURCES.iterdir()))]
    digest = hashlib.sha256(b"".join([*inputs, bytes(_torch_folder())])).hexdigest()
    home = _cached(f"cann-{digest[:12]}", lambda folder: _compile_mock(folder, wheel))
    return {
        "ASCEND_HOME_PATH": str(home),
        "ASCEND_OPP_PATH": str(home / "opp"),
        "LD_LIBRARY_PATH": _prepended("LD_LIBRARY_PATH", home / "lib"),
        "PYTHONPATH": _prepended("PYTHONPATH", wheel),
        # With the queue on, the vendor's copies would run later than the mock's operators.
        "TASK_QUEUE_ENABLE": "0",
    }


def _prepended(variable: str, folder: Path) -> str:
    return os.pathsep.join(filter(None, [str(folder), os.environ.get(variable)]))


def _torch_folder() -> Path:
    return Path(str(importlib.metadata.distribution("torch").locate_file("torch")))


def _cached(name: str, make: Callable[[Path], None]) -> Path:
    folder = CACHE / name
    if folder.is_dir():
        return folder
    CACHE.mkdir(exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.is_dir():
            print(f"compat_matrix.cann: making {folder}", file=sys.stderr)
            unfinished = Path(f"{folder}.part")
            shutil.rmtree(unfinished, ignore_errors=True)
            make(unfinished)
            unfinished.rename(folder)
    return folder


def _run(*command: str | Path, source: str | None = None) -> None:
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    if done.returncode:
        raise Unavailable(f"{' '.join(map(str, command))} failed:\n{done.stderr[-4000:]}")


def _install_wheel(folder: Path) -> None:
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--only-binary", ":all:"]
    _run(*pip, "--target", folder, f"torch-npu=={RELEASE}")


def _compile_mock(home: Path, wheel: Path) -> None:
    for name in ("lib", "runtime", "compiler", "opp"):  # torch_npu checks that they exist
        (home / name).mkdir(parents=True)
    torch, headers = _torch_folder(), wheel / "torch_npu/include"
    includes = [torch / "include", headers, *sorted(headers.glob("third_party/*/inc"))]
    # One translation unit, so that torch's headers are read once.
    unit = "".join(f'#include "{path.name}"\n' for path in sorted(SOURCES.glob("*.cpp")))
    _run("c++", "-x", "c", "-c", "-fPIC", SOURCES / "stubs.c", "-o", home / "stubs.o")
    _run(
        *("c++", "-std=c++20", "-O1", "-shared", "-fPIC", "-o", home / "lib/libmockcann.so"),
        *(f"-I{folder}" for folder in (SOURCES, *includes)),
        *(home / "stubs.o", "-x", "c++", "-"),
        *(f"-L{torch}/lib", f"-Wl,-rpath,{torch}/lib", "-lc10", "-ltorch_cpu"),
        source=unit,
    )
    for name in LIBRARIES.split():
        _run(
            *("c++", "-shared", "-o", home / f"lib/lib{name}.so", f"-L{home}/lib"),
            *("-Wl,--no-as-needed", "-lmockcann", "-Wl,-rpath,$ORIGIN"),
        )
