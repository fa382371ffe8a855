"""Build one extension: preprocess each source, rewrite that text, compile it and link.

The program's files are only read. Everything is cached under a digest of what went into it.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import sys
from pathlib import Path
from typing import NamedTuple

from cudashim._backends import nominal
from cudashim._build import cache
from cudashim._build.cache import digest
from cudashim._build.compiler import LIBRARY_FLAGS, Failed
from cudashim._core import state
from cudashim._core.errors import BuildError

from . import flags, refusals, toolkit
from .compiler import Compiler
from .preprocess import CUDA_SUFFIXES, Unit
from .translate import Translation

_OUTPUT_LIMIT = 6000


class Extension(NamedTuple):
    name: str
    sources: list[str]
    cxx_flags: list[str]
    nvcc_flags: list[str]
    link_flags: list[str]


def compute_capability() -> int:
    """Such as 80. A machine that builds may show no device."""
    shown = nominal.capability() if state.bound().device_count() else (8, 0)
    major, minor = state.settings.capability or shown
    return 10 * major + minor


def build(extension: Extension, verbose: bool = False) -> Path:
    try:
        return _Build(extension, verbose).library()
    except Failed as failure:
        output = failure.output
        if len(output) > _OUTPUT_LIMIT:
            output = output[:_OUTPUT_LIMIT] + "\n[the rest is left out]"
        raise BuildError(
            f"cudashim: Error building extension '{extension.name}' for the host. "
            f"{refusals.explain(failure)}\n\n{output}"
        ) from None


def _content(path: str | Path) -> str | None:
    with contextlib.suppress(OSError):
        return digest(Path(path).read_bytes())
    return None


class _Build:
    def __init__(self, extension: Extension, verbose: bool) -> None:
        self.extension = extension._replace(sources=[*map(os.path.abspath, extension.sources)])
        self.compiler = Compiler(shows_progress=verbose or not state.settings.quiet)
        self.capability = compute_capability()
        self.flags = {
            False: flags.translate(extension.cxx_flags, for_nvcc=False),
            True: flags.translate(extension.nvcc_flags, for_nvcc=True),
        }
        self.link_flags = flags.for_linker(extension.link_flags)
        self.inputs = {path: _content(path) for path in self.link_flags if os.path.isfile(path)}

    def library(self) -> Path:
        for source in self.extension.sources:
            if not os.path.isfile(source):
                raise FileNotFoundError(2, "No such source file", source)
        settings = (
            self.extension,
            self.flags,
            self.capability,
            toolkit.fingerprint("**/*.py", "csrc/**/*.*"),
        )
        manifest = cache.folder() / f"extension-{digest(settings, self.compiler.identity())}.json"
        if library := self._still_current(manifest):
            return library
        with cache.workspace(manifest.stem) as work:
            if library := self._still_current(manifest):
                return library
            self.compiler.say(f"building the CUDA extension {self.extension.name} for the host")
            built = self._link(work)
            library = built.replace(cache.folder() / f"{_content(built)}.so")
            (work / "manifest").write_text(json.dumps([library.name, self.inputs]))
            (work / "manifest").replace(manifest)
            return library

    @staticmethod
    def _still_current(manifest: Path) -> Path | None:
        try:
            name, inputs = json.loads(manifest.read_text())
        except (OSError, ValueError):
            return None
        library = manifest.with_name(name)
        expected = {**inputs, library: library.stem}
        return library if all(_content(path) == was for path, was in expected.items()) else None

    def _link(self, work: Path) -> Path:
        sources = self.extension.sources
        jobs = [
            functools.partial(self._runtime, path) for path in sorted(toolkit.RUNTIME.glob("*.cpp"))
        ]
        jobs += [functools.partial(self._object, work, number) for number in range(len(sources))]
        objects = self.compiler.in_parallel(jobs)
        libraries = [f"-l{name}" for name in ("c10", "torch_cpu", "torch", "torch_python")]
        options = ["-shared", "-pthread", *self._openmp()]
        if sys.platform == "darwin":
            options += ["-undefined", "dynamic_lookup"]
        else:
            # Or two extensions with a kernel of one name would share its static variables.
            (work / "exports").write_text("{ local: _Z*; };")
            options += ["-Wl,--as-needed", "-Xlinker", f"--version-script={work / 'exports'}"]
        built = work / "library.so"
        self.compiler.run(
            *options, *objects, *self.link_flags, *LIBRARY_FLAGS, *libraries, "-o", built
        )
        return built

    def _openmp(self) -> list[str]:
        return ["-fopenmp"] if self.compiler.is_gcc else []

    def _runtime(self, source: Path) -> Path:
        options = [*self.compiler.common, "-fvisibility=hidden", *self._openmp()]
        options += [f'-DCUDASHIM_BUILT_FOR="{self.compiler.device_key}"']
        options += [f"-DCUDASHIM_CAPABILITY={self.capability}"]
        headers = toolkit.fingerprint("csrc/cudashim/*.h", "csrc/*.h")
        name = digest(source.read_bytes(), headers, options, self.compiler.identity())
        return cache.cached(
            f"{name}.o", lambda output: self.compiler.run(*options, "-c", source, "-o", output)
        )

    def _object(self, work: Path, number: int) -> Path:
        path = self.extension.sources[number]
        given = self.flags[path.endswith(CUDA_SUFFIXES)]
        unit = Unit(self.compiler, path, given, self.extension.name, self.capability)
        text = unit.preprocess(work / f"{number}.h")
        try:
            return self._compile(unit, text, number)
        except Failed as failure:
            if refusals.causes(failure) or not unit.widen():
                raise
        return self._compile(unit, unit.preprocess(work / f"{number}.h"), number)

    def _compile(self, unit: Unit, text: str, number: int) -> Path:
        self.inputs.update({file: _content(file) for file in unit.inputs(text)})

        def make(output: Path) -> None:
            total = len(self.extension.sources)
            self.compiler.say(f"compiling {os.path.basename(unit.path)} ({number + 1} of {total})")
            Translation(self.compiler, unit, text, output).compile()

        rewriter = toolkit.fingerprint("rewrite/*.py", "translate.py")
        settings = (unit.options, unit.flags.links_device_code, self.compiler.identity())
        return cache.cached(f"{digest(text.encode('latin-1'), rewriter, settings)}.o", make)
