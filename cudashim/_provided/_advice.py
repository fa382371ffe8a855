"""When a job dies for lack of something that we could provide, end with the command to run."""

from __future__ import annotations

import atexit
import contextlib
import os
import re
import sys
from collections.abc import Iterator

from .._catalog import packages
from .._catalog.packages import STAND_INS, StandIn
from .._core import job, ledger, state
from . import _choice

_command: tuple[list[str], list[str]] | None = None  # up to our flags, and from them on


def remember_command(arguments: list[str]) -> None:
    """Called by a command with its arguments, before it rewrites `sys.argv` for the program."""
    global _command
    start = sys.orig_argv[: len(sys.orig_argv) - len(arguments)]
    if len(start) == 3 and os.path.basename(start[1]) == "cudashim":
        start = ["cudashim", start[2]]  # the console script, as it was typed
    _command = start, arguments


def advise_at_exit() -> None:
    atexit.register(_advise)
    ledger.on_undo(lambda: atexit.unregister(_advise))


def note_for(name: str) -> str:
    """The file that a child leaves if it dies for lack of `name`. The last line is the root's."""
    return os.path.join(os.environ.get(job.VARIABLE, ""), f"missing-{name}")


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _lacking(error: BaseException) -> Iterator[StandIn | None]:
    yield from map(STAND_INS.get, re.findall(r"--provide ([\w-]+)", str(error)))  # our refusals
    if re.search(r"\bnvcc\b|\bCUDA_HOME\b|it compiles or runs CUDA code", str(error)):
        yield STAND_INS["nvcc"]
    if isinstance(error, FileNotFoundError):
        yield STAND_INS.get(str(error.filename))
    elif isinstance(error, ImportError):
        # Libraries raise errors of their own, which name the package only in their text.
        for word in [error.name] if error.name else re.findall(r"\w[\w-]*", str(error)):
            stand_in = packages.stand_in_for_module(word)
            stand_in = stand_in or packages.stand_in_for_distribution(word)
            if stand_in and stand_in.modules:
                yield stand_in
        traceback = error.__traceback__
        while traceback is not None:  # a real one that is installed, but cannot load
            module = str(traceback.tb_frame.f_globals.get("__name__"))
            if (stand_in := packages.stand_in_for_module(module)) and stand_in.modules:
                yield stand_in
            traceback = traceback.tb_next


def _advise() -> None:
    missing = {
        stand_in.name
        for error in _chain(getattr(sys, "last_value", None))
        for stand_in in _lacking(error)
        if stand_in and stand_in.name not in _choice.asked()
    }
    if missing and _choice.on_nvidia():
        return
    if not job.is_root():
        for name in missing:
            with contextlib.suppress(OSError):
                job.folder()
                open(note_for(name), "w").close()
        return
    missing.update(name for name in STAND_INS if os.path.exists(note_for(name)))
    if missing and sys.stderr is not None:
        names = sorted(missing)
        command = _command_providing(names)
        sys.stderr.write(f"cudashim: {' and '.join(names)} can be provided. Run: {command}\n")


def _command_providing(names: list[str]) -> str:
    value = ",".join([*state.settings.provide, *names])
    if _command is None:
        return f"CUDASHIM_PROVIDE={_quoted(value)} {' '.join(map(_quoted, sys.orig_argv))}"
    start, arguments = _command
    return " ".join(map(_quoted, [*start, "--provide", value, *arguments]))


def _quoted(word: str) -> str:
    """For a shell, and on one line."""
    import shlex

    if word.isprintable():
        return shlex.quote(word)
    escaped = os.fsencode(word).decode("latin-1").encode("unicode_escape").decode()
    return "$'" + escaped.replace("'", r"\'") + "'"
