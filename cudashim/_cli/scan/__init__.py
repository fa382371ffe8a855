"""`cudashim scan`: say whether a command will run, and what it needs, without running it."""

from __future__ import annotations

import argparse
import contextlib
import gc
import json
import os
import sys
import warnings
from typing import Any

from ..._backends import discovery
from ..._backends.base import Backend
from ..._core.errors import SettingError
from ..._core.output import without_credentials
from ..._lifecycle.options import resolve
from ..failure import fail
from . import entry, entry_points, files, findings, folder, knowledge, reading, verdict
from .findings import printable
from .launch import NotFound, Target

_RUNNABLE = ("python", "shell", "notebook")


def _arguments(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="cudashim scan",
        usage="%(prog)s [options] (PATH | [FOLDER] -m MODULE) [-- ARGUMENTS]",
        description=(
            "Read a program without running it, and end with a verdict and the commands that run"
            " it with ARGUMENTS. For a folder, find its entry points and give each its verdict."
            " Exits with 1 if the verdict is 'blocked', with 2 for a wrong call, and else with 0."
        ),
    )
    parser.add_argument("path", nargs="?", help="a folder, script, notebook or requirements file")
    parser.add_argument("-m", dest="module", help="a module of the repository, as for python -m")
    parser.add_argument(
        "--entry",
        action="store_true",
        help="for a script: leave the file's own findings out of the JSON",
    )
    parser.add_argument("--backend", help="by default this machine's; it need not be installed")
    parser.add_argument("--json", action="store_true", help="print every finding as JSON")
    own, passed = arguments, []
    if "--" in arguments:
        own, passed = arguments[: arguments.index("--")], arguments[arguments.index("--") + 1 :]
    options = parser.parse_args(own)
    if options.path is None and options.module is None:
        if not passed:
            parser.error("give a folder, a script or -m MODULE")
        options.path = passed.pop(0)
    options.path, options.passed = options.path or os.curdir, passed
    return options


def _backend(name: str | None) -> Backend:
    try:
        name = resolve(backend=name).backend
        choice = discovery.named(name) if name else discovery.automatic(final=True)
    except SettingError as error:
        fail(str(error))
    assert choice is not None
    if choice.name == "cuda":
        fail(
            "on CUDA nothing is redirected, so there is nothing to scan for. "
            "Name another backend with --backend."
        )
    return choice()


def _target(options: argparse.Namespace) -> Target | None:
    path, shown = os.path.abspath(options.path), printable(options.path)
    if not os.path.exists(options.path):
        fail(f"cannot open {shown}: no such file or folder.")
    if options.module is not None:
        if not all(part.isidentifier() for part in options.module.replace("-", "_").split(".")):
            fail(f"{options.module!r} is no module's name. Give a script's path without -m.")
        if not os.path.isdir(path):
            fail(f"with -m, give the folder that it is run from, and not {shown}.")
    elif os.path.isdir(path) or files.kind_of(path) not in _RUNNABLE:
        if options.entry or options.passed:
            fail(f"{shown} is no script or notebook. Name the file that you run, or -m MODULE.")
        return None
    return Target(path, options.module, options.passed)


def _scan(options: argparse.Namespace) -> tuple[dict[str, Any], str]:
    """The JSON, and the text."""
    target = _target(options)
    lists_files = not (options.entry or options.module)
    paths = list(files.find(os.path.abspath(options.path))) if lists_files else []
    if lists_files and not paths:
        fail(f"{printable(options.path)} has no Python file, notebook or shell script to scan.")
    backend = _backend(options.backend)
    outlines = reading.outline_all(paths, backend)
    root = os.path.abspath(options.path)
    root = root if os.path.isdir(root) else os.path.dirname(root)
    survey = folder.scan(outlines, root, backend)
    found = [each._replace(file=os.path.relpath(each.file, root)) for each in survey.findings]
    if target is None:
        answers, others = entry_points.answers(outlines, root, survey, backend, options.backend)
        is_blocked = any(each["main"] and each["blocked_by"] for each in answers)
        if not answers:  # so the findings are all that there is to go by
            is_blocked = any(each.severity == "blocker" and not each.remedy for each in found)
        summary = findings.summarise(found, backend.name, len(paths), is_blocked)
        summary.update(entry_points=answers, other_entry_points=others)
        return summary, verdict.for_folder(summary)
    try:
        answer = entry.answer(target, backend, options.backend, outlines)
    except NotFound:
        fail(
            f"{printable(options.path)} has no module {options.module} to run. "
            "Give the repository's folder: cudashim scan FOLDER -m MODULE."
        )
    summary = {"version": findings.VERSION, "backend": backend.name}
    if lists_files:
        summary = findings.summarise(found, backend.name, 1, bool(answer["blocked_by"]))
    return {**summary, "entry": answer}, verdict.as_text(answer)


def main(arguments: list[str]) -> None:
    options = _arguments(arguments)
    knowledge.about.cache_clear()  # it depends on the settings
    gc.disable()  # syntax trees have no cycles, and looking for some would take a third of the time
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the parser's, about the scanned code
            summary, text = _scan(options)
    except MemoryError:
        fail("out of memory. Scan a smaller folder.")
    except RecursionError:
        fail("its shell scripts start one another too deeply. Scan the Python program itself.")
    finally:
        gc.enable()
    text = json.dumps(summary, indent=1) if options.json else text
    text = without_credentials(text)
    with contextlib.suppress(BrokenPipeError):
        encoding = sys.stdout.encoding or "ascii"
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    verdicts = (summary.get("verdict"), summary.get("entry", {}).get("verdict"))
    raise SystemExit("blocked" in verdicts)
