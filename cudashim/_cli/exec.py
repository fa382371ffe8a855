"""`cudashim exec`: run any command, with the shim active in every Python process below it."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
from typing import NoReturn

from .._core import report
from .._lifecycle.startup import other_environments
from .._provided import _advice, _choice
from . import child, flags
from .failure import fail
from .pip import uv

USAGE = """\
usage: cudashim exec [settings] COMMAND [args]

Runs a command, such as a shell script or a launcher, with the shim active in
every Python process below it.
"""


def main(arguments: list[str]) -> None:
    given, command = flags.parse(arguments, USAGE)
    if "local_rank" in given:
        fail("unknown flag --local-rank. Put the command's own flags after its name.")
    if not command:
        fail("nothing to run. Give a command, such as: cudashim exec bash train.sh")
    _advice.remember_command(arguments)
    child.prepare_exit()
    flags.install(given)
    environment = {**os.environ, **other_environments.variables()}
    if not _choice.on_nvidia():
        with contextlib.suppress(OSError):  # a job runs without a folder for temporary files
            environment.update(uv.variables())
    try:
        status, signals = child.run(command, environment)
    except OSError as error:
        report.interrupted = True
        _fail_to_start(command[0], error)
    # A shell whose command was killed exits with 128 and the signal's number.
    was_killed = status < 0 or status - 128 in signal.valid_signals()
    report.interrupted = was_killed or not {signal.SIGINT, signal.SIGTERM}.isdisjoint(signals)
    raise child.exit_as(status)


def _fail_to_start(program: str, error: OSError) -> NoReturn:
    advice = "Check its spelling, and that it is on PATH."
    if shutil.which(program):
        advice = "Check the interpreter on its #! line, and that the line does not end in CRLF."
    elif os.path.isfile(program):
        interpreter = "python" if program.endswith(".py") else "bash"
        advice = f"Put `{interpreter}` before it."
    status = 127 if isinstance(error, FileNotFoundError) else 126  # as a shell's
    fail(f"cannot run {program!r}: {error.strerror}. {advice}", status)
