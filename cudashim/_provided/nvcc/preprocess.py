"""Preprocess one source, behind our CUDA headers and as little of torch as it needs.

`torch/extension.h` costs each file several times what tensors alone do, even when precompiled, and
most files that include it use only tensors.
"""

from __future__ import annotations

import contextlib
import enum
import os
import re
import shutil
import time
from pathlib import Path

from cudashim._build import cache
from cudashim._build.compiler import Failed

from . import toolkit
from .compiler import Compiler
from .flags import Flags
from .rewrite.tokens import Source

CUDA_SUFFIXES = (".cu", ".cuh")
_TORCH_HEADER = re.compile(r"(: |'|/include/)((torch|ATen|c10|caffe2|pybind11)/|Python\.h)")
_INCLUDED = re.compile(rb'include(?:_next)?\s*\(?\s*[<"]([^<>"\n\0]+)[>"]')
_PRELUDE = "cudashim/tensors.h"
_PRELUDE_FILES = ("tensors.h", "shim.h", "vector_math.h")
_PYTHON_NAME = re.compile(r"py|pybind11|PYBIND11_\w+|Py[A-Z_]\w+|wrap_pybind_function")
_FRONT_END = {"autograd", "nn", "optim", "jit", "python", "fft", "special", "CustomClassHolder"}
_UNUSED_FOR = 7 * 24 * 3600  # seconds, after which old precompiled headers are deleted


class _Needs(enum.IntEnum):
    NOTHING = 0
    TENSORS = 1
    BINDINGS = 2
    EVERYTHING = 3


_HEADERS = {
    _Needs.NOTHING: (),
    _Needs.TENSORS: (_PRELUDE,),
    _Needs.BINDINGS: (_PRELUDE, "torch/csrc/utils/pybind.h", "torch/csrc/Exceptions.h"),
    _Needs.EVERYTHING: (_PRELUDE, "torch/extension.h"),
}


class Unit:
    """One source file, and how it is compiled."""

    def __init__(
        self, compiler: Compiler, path: str, flags: Flags, module: str, capability: int
    ) -> None:
        self._compiler, self.path, self.flags = compiler, path, flags
        self.is_cuda, self.is_c = path.endswith(CUDA_SUFFIXES), path.endswith(".c")
        self.options = [*(["-fPIC", "-w", "-O2"] if self.is_c else compiler.common), *flags.options]
        if self.is_cuda and compiler.is_gcc:
            self.options.append("-fpeel-loops")  # which is what `#pragma unroll` asks for
        self._needs = _Needs.NOTHING
        self._lines = [f"#define TORCH_EXTENSION_NAME {module}"]
        if self.is_cuda:
            self._lines += [f"#define __CUDA_ARCH__ {10 * capability}"]
            self._lines += ["#include <cudashim/device.h>"]
        self._lines += flags.preamble

    @property
    def uses_torch(self) -> bool:
        return self._needs > _Needs.NOTHING

    def widen(self) -> bool:
        """After a failed build, give it all of torch. False if that would change nothing."""
        is_lean = self._needs in (_Needs.TENSORS, _Needs.BINDINGS)
        self._needs = _Needs.EVERYTHING
        return is_lean

    def preprocess(self, scratch: Path) -> str:
        if not self.uses_torch:
            try:
                text = self._run(scratch)
                if "/c10/macros/" not in text:  # the system may have a copy of torch's headers
                    return text
            except Failed as failure:
                if not _TORCH_HEADER.search(failure.output):
                    raise
            self._needs = _Needs.TENSORS
        text = self._run(scratch)
        needs = _needs_of(Source(text))
        if needs <= self._needs:
            return text
        self._needs = needs
        return self._run(scratch)

    def _run(self, scratch: Path) -> str:
        compiler = self._compiler
        headers = _HEADERS[self._needs]
        lines = [*(f"#include <{header}>" for header in headers[1:]), *self._lines, ""]
        scratch.write_bytes(os.fsencode("\n".join(lines)))
        # Paths go on the command line, since an #include cannot spell every one.
        options = [*self.options, "-xc" if self.is_c else "-xc++"]
        for header in (*headers[:1], str(scratch), *self.flags.headers):
            options += ["-include", header]
        if compiler.is_gcc:
            options.append("-ftrack-macro-expansion=0")  # a macro's text counts as its user's
            # GCC cannot read back a precompiled header's path that has to be escaped.
            if self.uses_torch and not re.search(r'["\\\n]', str(cache.folder())):
                options += ["-fpch-preprocess", f"-I{_precompiled(compiler)}"]
        options += [f"-I{folder}" for folder in self.flags.folders]
        if self._needs in (_Needs.TENSORS, _Needs.BINDINGS):
            options.append(f"-isystem{toolkit.home() / 'lean'}")
        output = scratch.with_suffix(".ii")
        compiler.run(*options, *compiler.includes(self.uses_torch), "-E", self.path, "-o", output)
        # The scratch folder's name would make every text differ.
        marker = rb'(?m)^(# \d+ )".*/%s/%s"' % tuple(
            re.escape(os.fsencode(part)) for part in (scratch.parent.name, scratch.name)
        )
        return re.sub(marker, rb'\1"<cudashim>"', output.read_bytes()).decode("latin-1")

    def inputs(self, text: str) -> set[str]:
        """The program's files that went into a text, and the paths at which a new one would."""
        used = Source(text).own_files
        folders = {*self.flags.folders}
        found = set(used)
        for path in used:
            with contextlib.suppress(OSError):
                names = map(os.fsdecode, _INCLUDED.findall(Path(path).read_bytes()))
                places = (os.path.dirname(path), *folders)
                found.update(os.path.join(place, name) for name in names for place in places)
            # It may have been named by a macro.
            tails = (os.path.relpath(path, own) for own in folders if path.startswith(own + os.sep))
            found.update(os.path.join(place, tail) for tail in tails for place in folders)
        return found


def _needs_of(source: Source) -> _Needs:
    words = source.words
    if any(source.reads(at - 2, "torch ::") for at in source.find(*_FRONT_END)):
        return _Needs.EVERYTHING
    names = source.find(*filter(_PYTHON_NAME.fullmatch, set(words)))
    if any(words[at] != "py" or words[at + 1] == "::" for at in names):
        return _Needs.BINDINGS
    return _Needs.TENSORS


def _precompiled(compiler: Compiler) -> Path:
    """A folder in which GCC finds the prelude precompiled."""

    def make(folder: Path) -> None:
        for old in cache.folder().glob("*.headers"):  # each is hundreds of megabytes
            if old.stat().st_mtime < time.time() - _UNUSED_FOR:
                shutil.rmtree(old, ignore_errors=True)
        compiler.say("precompiling torch's headers (once, about half a minute)")
        (folder / "cudashim").mkdir(parents=True)
        (folder / "all.h").write_text(f"#include <{_PRELUDE}>\n")
        options = [*compiler.common, *compiler.includes(with_torch=True), "-xc++-header"]
        compiler.run(*options, folder / "all.h", "-o", folder / f"{_PRELUDE}.gch")

    sources = toolkit.fingerprint(*(f"csrc/cudashim/{name}" for name in _PRELUDE_FILES))
    name = cache.digest(sources, toolkit.RUNTIME, compiler.identity())
    folder = cache.cached(f"{name}.headers", make)
    with contextlib.suppress(OSError):
        os.utime(folder)
    return folder
