"""Compile the simulator once per user, torch build and source version."""

from __future__ import annotations

import hashlib
import os
import shlex
import shutil
import stat
import sys
from pathlib import Path

import torch

_UNOPTIMISED = "autocast"  # hundreds of template instances that only forward their arguments
_SOURCES = Path(__file__).parent / "csrc"
_TORCH = Path(torch.__file__).parent


class BuildError(RuntimeError):
    """The simulator could not be compiled or stored."""


def library_path() -> Path:
    """Return a compiled library that only this user can have written, building it if needed."""
    if os.name != "posix":
        raise BuildError("the sim backend needs Linux or macOS. Use --backend cpu.")
    folder = _cache_root() / f"sim-{_fingerprint()}"
    return _cached(folder) or _build_once(folder)


def _cache_root() -> Path:
    chosen = os.environ.get("CUDASHIM_CACHE_DIR")
    return Path(
        chosen or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "cudashim")
    )


def _fingerprint() -> str:
    identity = (torch.__version__, torch.version.git_version, os.uname().machine, _abi_flag())
    digest = hashlib.sha256(repr(identity).encode())
    for source in (Path(__file__), *sorted(_SOURCES.iterdir())):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def _abi_flag() -> str:
    return f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"


def _name_for(library: Path) -> str:
    """A library is named after its contents, so a damaged one is never loaded."""
    return f"{hashlib.sha256(library.read_bytes()).hexdigest()[:16]}.so"


def _require_private(path: Path) -> None:
    status = path.stat()
    shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and not status.st_mode & stat.S_ISVTX
    if shared or status.st_uid not in (os.getuid(), 0):
        raise BuildError(
            f"other users can write to {path}, so the simulator will not be loaded from it. "
            "Run `chmod go-w` on it, or set CUDASHIM_CACHE_DIR to a private folder."
        )


def _cached(folder: Path) -> Path | None:
    for library in folder.glob("*.so"):
        for path in (folder.parent, folder, library):
            _require_private(path)
        if library.name == _name_for(library):
            return library
    return None


def _build_once(folder: Path) -> Path:
    import fcntl

    try:
        for path in (folder.parent, folder):
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            _require_private(path)
        # The kernel drops the lock of a killed build, so a later one never waits for it.
        with open(folder / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            return _cached(folder) or _build(folder)
    except OSError as error:
        raise BuildError(
            f"cannot build the simulator in {folder}: {error}. "
            "Set CUDASHIM_CACHE_DIR to a writable folder."
        ) from None


def _compiler() -> list[str]:
    chosen = shlex.split(os.environ.get("CXX", ""))
    for command in [chosen] if chosen else [["c++"], ["g++"], ["clang++"]]:
        if shutil.which(command[0]):
            return command
    missing = f"CXX={chosen[0]} was not found" if chosen else "none was found"
    raise BuildError(
        f"the sim backend needs a C++ compiler and {missing}. "
        "Install g++ or clang++, or use --backend cpu."
    )


def _build(folder: Path) -> Path:
    import subprocess
    import tempfile
    from concurrent.futures import ThreadPoolExecutor

    compiler = _compiler()
    print(
        f"cudashim: building the simulator for torch {torch.__version__} (once, about a minute)",
        file=sys.stderr,
    )

    def run(*arguments: str) -> None:
        done = subprocess.run(
            [*compiler, *arguments], capture_output=True, text=True, errors="replace"
        )
        if done.returncode:
            log = folder / "build.log"
            log.write_text(done.stdout + done.stderr)
            raise BuildError(
                f"{compiler[0]} could not build the simulator: see {log}, or use --backend cpu."
            )

    for leftover in folder.glob("work-*"):
        shutil.rmtree(leftover, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix="work-", dir=folder) as work:
        # The linker keeps the first copy of each inline function, which must be an optimised one.
        sources = sorted(_SOURCES.glob("*.cpp"), key=lambda path: (path.stem == _UNOPTIMISED, path))
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
            list(
                pool.map(
                    lambda source: run(*_compile_flags(source), "-o", f"{work}/{source.stem}.o"),
                    sources,
                )
            )
        built = Path(work, "sim.so")
        objects = [f"{work}/{source.stem}.o" for source in sources]
        run(
            "-shared",
            *objects,
            f"-L{_TORCH / 'lib'}",
            f"-L{sys.base_prefix}/lib",
            "-lc10",
            "-ltorch_cpu",
            "-o",
            str(built),
        )
        built.chmod(0o700)
        return built.replace(folder / _name_for(built))


def _compile_flags(source: Path) -> list[str]:
    # Some conda builds keep the headers and libraries in the environment's own folders.
    root = _TORCH if (_TORCH / "include/ATen/core").is_dir() else Path(sys.base_prefix)
    includes = [root / "include", root / "include/torch/csrc/api/include"]
    optimisation = "-O0" if source.stem == _UNOPTIMISED else "-O2"
    return [
        "-c",
        str(source),
        "-std=c++20",
        "-fPIC",
        "-fvisibility=hidden",
        "-DNDEBUG",
        "-w",
        optimisation,
        _abi_flag(),
        *(f"-I{p}" for p in includes),
    ]
