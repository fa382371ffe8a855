"""Find the device's library: the one that a platform wheel carries, or else a cached build.

`python -m cudashim._device.build FOLDER` puts it in a folder, under the name that a wheel gives it.
"""

from __future__ import annotations

import functools
import itertools
import os
import platform
import re
import shutil
import sys
from pathlib import Path

import torch

from .._build import cache
from .._core.errors import BuildError

_SOURCES = Path(__file__).parent / "csrc"
PREBUILT = Path(__file__).parent / "prebuilt"
_FLAGS = ("-std=c++20", "-O2", "-fPIC", "-fvisibility=hidden", "-DNDEBUG", "-w")


def _source_digest() -> str:
    return cache.digest(_FLAGS, *(path.read_bytes() for path in sorted(_SOURCES.iterdir())))


def prebuilt_name() -> str:
    """What a wheel calls the library that serves every release of this minor version of torch."""
    minor = ".".join(torch.__version__.split(".")[:2])
    abi = int(torch.compiled_with_cxx11_abi())
    return f"torch-{minor}-abi{abi}-{platform.machine()}-{_source_digest()[:8]}.so"


def library_path(shows_progress: bool = True) -> Path:
    """The compiled library, which is built now if there is none yet."""
    if os.name != "posix":
        raise BuildError("cudashim: the host device needs Linux or macOS. On Windows, use WSL.")
    # Nightly and source builds change their C++ interface within one version.
    is_release = torch.__version__.partition("+")[0].replace(".", "").isdecimal()
    if is_release and (prebuilt := PREBUILT / prebuilt_name()).is_file():
        return prebuilt
    name = f"device-{cache.digest(prebuilt_name(), torch.__version__, torch.version.git_version)}"
    if library := _cached(name):
        return library
    with cache.workspace(name) as work:
        if library := _cached(name):  # another rank has built it meanwhile
            return library
        built = compile_in(work, shows_progress)
        built.chmod(0o700)
        return built.replace(cache.folder() / _name_for(name, built))


def _name_for(name: str, library: Path) -> str:
    """A library is named after its contents, so a damaged one is never loaded."""
    return f"{name}-{cache.digest(library.read_bytes())}.so"


def _cached(name: str) -> Path | None:
    for library in cache.folder().glob(f"{name}-*.so"):
        cache.require_private(library)
        if library.name == _name_for(name, library):
            return library
    return None


def _autocast_lists(headers: Path) -> str:
    """The macros in which torch lists the operators for each of CUDA's autocast policies."""
    text = (headers / "ATen/autocast_mode.h").read_text()
    return "".join(re.findall(r"#define AT_FORALL_(?:.*\\\n)+.*\n", text))


def compile_in(work: Path, shows_progress: bool = True) -> Path:
    """Compile the library in an empty folder, and return its path."""
    from .._build import compiler as toolchain

    compiler = toolchain.Compiler("the host device", shows_progress)
    headers = toolchain.torch_headers()
    (work / "autocast_lists.h").write_text(_autocast_lists(headers[0]))
    # Those that read the dispatcher's headers take longest, so they start first.
    sources = sorted(
        _SOURCES.glob("*.cpp"), key=lambda path: ("host_kernel.h" not in path.read_text(), path)
    )
    flags = [*_FLAGS, toolchain.ABI_FLAG, *(f"-I{path}" for path in (work, *headers))]
    finished = itertools.count(1)

    def compile_one(source: Path) -> None:
        compiler.run("-c", source, *flags, "-o", work / f"{source.stem}.o")
        compiler.say(f"compiled {next(finished)} of {len(sources)} files")

    compiler.say(f"building the host device for torch {torch.__version__} (once, about 30 s)")
    libraries = [*toolchain.LIBRARY_FLAGS, "-lc10", "-ltorch_cpu"]
    built = work / "device.so"
    try:
        compiler.in_parallel([functools.partial(compile_one, source) for source in sources])
        objects = [work / f"{source.stem}.o" for source in sources]
        compiler.run("-shared", *objects, *libraries, "-o", built)
    except toolchain.Failed as failure:
        log = cache.folder() / "device-build.log"
        log.write_text(failure.output)
        raise BuildError(
            f"cudashim: {compiler.command[0]} could not build the host device: see {log}. "
            "It needs C++20 (g++ 10, clang++ 12 or later). Set CXX to such a compiler."
        ) from None
    return built


if __name__ == "__main__":
    destination = Path(sys.argv[1], prebuilt_name())
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(library_path(), destination)
