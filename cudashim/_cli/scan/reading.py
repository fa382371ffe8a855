"""Outline files of any kind, many at a time."""

from __future__ import annotations

import multiprocessing
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from ..._backends.base import Backend
from ..failure import fail
from . import declared, files, findings, knowledge, notebooks, python, shell
from .guards import Context
from .outline import Outline

_WORTH_FORKING = 300  # files
_scanning_for: Backend  # forks inherit it, since a generated backend class cannot be pickled


def _outline(path: str, kind: str, backend: Backend) -> Outline:
    if kind == "cuda":
        return Outline([(findings.cuda_source(1), Context())])
    if kind == "notebook":
        return notebooks.outline(files.read(path, kind), backend)
    if kind == "shell":
        return shell.outline(files.read(path, kind), backend)
    found = Outline() if kind == "declared" else python.outline([files.read(path, kind)], backend)
    if kind == "declared" or os.path.basename(path) == "setup.py":
        found.requirements = declared.findings_in(declared.read(path), backend)
        found.findings += [(finding, Context()) for finding in found.requirements]
    return found


def outline(path: str, backend: Backend, kind: str = "") -> Outline:
    try:
        return _outline(path, kind or files.kind_of(path) or "python", backend)
    except files.Refused as refusal:
        reason = str(refusal)
    except MemoryError:
        reason = "there was not enough memory to read it"
    finding = findings.not_scanned(reason)
    return Outline([(finding, Context())], requirements=[finding], refused=True)


def _outline_in_fork(path: str) -> Outline:
    return outline(path, _scanning_for)


def _in_order(paths: list[str], backend: Backend) -> Iterator[Outline]:
    """Parsing takes most of the time, so a large tree is shared among forks."""
    global _scanning_for
    _scanning_for = backend
    workers = min(len(os.sched_getaffinity(0)), 8) if sys.platform == "linux" else 1
    if len(paths) < _WORTH_FORKING or workers == 1:
        yield from map(_outline_in_fork, paths)
        return
    knowledge.about("torch.cuda.synchronize", backend)  # so that no fork loads the records again
    try:
        with ProcessPoolExecutor(workers, multiprocessing.get_context("fork")) as pool:
            yield from pool.map(_outline_in_fork, paths, chunksize=25)
    except BrokenProcessPool:
        fail("a scanning process was killed, perhaps for lack of memory. Scan a smaller folder.")


def outline_all(paths: list[str], backend: Backend) -> dict[str, Outline]:
    outlines: dict[str, Outline] = {}
    for path, found in zip(paths, _in_order(paths, backend), strict=True):
        if sys.stderr.isatty() and len(outlines) % 50 == 0:
            sys.stderr.write(f"\rscanning {len(outlines)}/{len(paths)}")
        outlines[path] = found
    if sys.stderr.isatty():
        sys.stderr.write("\r\033[K")
    return outlines
