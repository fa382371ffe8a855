"""`cudashim scan`: say what a repository needs, without running it."""

from __future__ import annotations

import argparse
import contextlib
import json
import multiprocessing
import os
import sys
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

from ..._backends import discovery
from ..._backends.base import Backend
from ..._core import settings
from ..._core.errors import SettingError
from ..main import fail
from . import files, findings, notebooks, python, shell
from .findings import Finding

_WORTH_FORKING = 300  # files
_scanning_for: Backend  # forks inherit it, since a generated backend class cannot be pickled


def _arguments(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="cudashim scan",
        description="Read a repository without running it. Exits 0 for no blocker, 1 for blockers, 2 for a wrong call.",
    )
    parser.add_argument("path", help="a folder or one file")
    parser.add_argument("--backend", help="by default this machine's; it need not be installed")
    parser.add_argument("--json", action="store_true", help="print every finding as JSON")
    return parser.parse_args(arguments)


def _backend(name: str | None) -> Backend:
    try:
        name = settings.resolve(backend=name).backend
        choice = discovery.named(name) if name else discovery.automatic(final=True)
    except SettingError as error:
        fail(str(error))
    assert choice is not None
    if choice.name == "cuda":
        fail(
            "on CUDA nothing is redirected, so there is nothing to scan for. Name another backend with --backend."
        )
    return choice()


def _scan_file(path: str, backend: Backend) -> Iterator[Finding]:
    kind = files.kind_of(path)
    if kind == "cuda":
        yield findings.cuda_source(1)
        return
    try:
        text = files.read(path, kind)
        if kind == "notebook":
            yield from notebooks.scan(text, backend)
        else:
            yield from (
                shell.scan(text, backend) if kind == "shell" else python.scan([text], backend)
            )
    except files.Refused as reason:
        yield Finding("difference", f"not scanned: {reason}", "Check this file by hand.", 1)


def _findings_in(path: str) -> set[Finding]:
    return set(_scan_file(path, _scanning_for))


def _scan_all(paths: list[str], backend: Backend) -> Iterator[set[Finding]]:
    """In order. Parsing takes most of the time, so a large tree is shared among forks, which have torch loaded."""
    global _scanning_for
    _scanning_for = backend
    if len(paths) < _WORTH_FORKING or sys.platform != "linux":
        yield from map(_findings_in, paths)
        return
    with ProcessPoolExecutor(
        min(len(os.sched_getaffinity(0)), 8), multiprocessing.get_context("fork")
    ) as pool:
        yield from pool.map(_findings_in, paths, chunksize=25)


def main(arguments: list[str]) -> None:
    options = _arguments(arguments)
    if not os.path.exists(options.path):
        fail(f"cannot open {findings.printable(options.path)}: no such file or folder.")
    paths = list(files.find(options.path))
    if not paths:
        fail(
            f"{findings.printable(options.path)} has no Python file, notebook or shell script to scan."
        )
    root = options.path if os.path.isdir(options.path) else os.path.dirname(options.path) or "."
    found: list[Finding] = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the parser's, about the scanned code
        backend = _backend(options.backend)
        for done, (path, in_file) in enumerate(zip(paths, _scan_all(paths, backend), strict=True)):
            if sys.stderr.isatty() and done % 50 == 0:
                sys.stderr.write(f"\rscanning {done}/{len(paths)}")
            name = os.path.relpath(path, root)
            found += sorted((f._replace(file=name) for f in in_file), key=Finding.place)
    if sys.stderr.isatty():
        sys.stderr.write("\r\033[K")
    summary = findings.summarise(found, backend.name, len(paths))
    text = json.dumps(summary, indent=1) if options.json else findings.as_text(summary)
    with contextlib.suppress(BrokenPipeError):
        encoding = sys.stdout.encoding or "ascii"
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    raise SystemExit(summary["verdict"] == "blocked")
