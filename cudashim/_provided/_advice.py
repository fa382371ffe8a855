"""When a job dies for lack of something that we could provide, end with the flag to add.

The program's own arguments are never repeated: they may hold a token, and this line goes to logs.
"""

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
from . import _choice, _out_of_scope

_command: str | None = None  # the command of ours that started the job, such as "cudashim run"


def remember_command(arguments: list[str]) -> None:
    """Called by a command with its arguments, before it rewrites `sys.argv` for the program."""
    global _command
    name = sys.orig_argv[len(sys.orig_argv) - len(arguments) - 1]
    is_subcommand = name in ("run", "exec", "pip")
    _command = f"cudashim {name}" if is_subcommand else "python -m cudashim.run"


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
    remarks = list(_out_of_scope.remarks(_chain(getattr(sys, "last_value", None))))
    if remarks and sys.stderr is not None and not _choice.on_nvidia():
        sys.stderr.writelines(remarks)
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
        value = ",".join([*state.settings.provide, *names])
        start = f"{_command} --provide {value}" if _command else f"CUDASHIM_PROVIDE={value}"
        sys.stderr.write(
            f"cudashim: {' and '.join(names)} can be provided. Run: {start} (the rest as before)\n"
        )
