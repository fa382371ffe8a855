"""`cudashim pip install`: pip does the work, with some requirements changed."""

from __future__ import annotations

import importlib.util
import os
import sys
import tempfile
from datetime import date
from pathlib import Path
from typing import Literal

from ..._provided import _advice, _choice
from .. import child, flags
from ..failure import fail

USAGE = """\
usage: cudashim pip install [--as-of DATE] [--backend NAME] [--provide NAME,...]
                            [pip's arguments]

Runs pip, but keeps the installed torch, leaves out NVIDIA's runtime wheels, and
installs stand-ins for flash_attn, xformers, apex and pynvml. A pin that cannot
be installed here moves to the nearest release that can. With --provide nvcc,
CUDA extensions are built for the host. On an NVIDIA machine it is plain pip.

  --as-of DATE  give unpinned requirements the releases of that day, written
                YYYY-MM-DD. The default is the day of the checkout's last
                commit, if that is over 18 months ago; `now` takes the newest
"""
_OUR_FLAGS = ("--backend", "--provide")  # --quiet and --report are pip's own


def main(arguments: list[str]) -> None:
    ours, theirs = _split(arguments, _OUR_FLAGS)
    dates, theirs = _split(theirs, ("--as-of",))
    as_of = _day(dates[-1].removeprefix("--as-of=")) if dates else None
    given, _ = flags.parse(ours, USAGE)
    if importlib.util.find_spec("pip") is None:
        fail("this environment has no pip. Add it with `python -m ensurepip`.")
    if not theirs or not {"-h", "--help"}.isdisjoint(theirs):
        print(USAGE, end="", flush=True)
    _advice.remember_command(arguments)
    child.prepare_exit()
    untouched = dict(os.environ)
    flags.install({**given, "quiet": True, "report": False})
    if {"install", "uninstall"}.isdisjoint(theirs) or _choice.on_nvidia():
        if isinstance(as_of, date):
            fail("--as-of has no effect here, where this is plain pip. Remove it.")
        raise child.exit_as(child.run([sys.executable, "-m", "pip", *theirs], untouched)[0])
    from .runs import Install  # `cudashim exec` imports this package too

    with tempfile.TemporaryDirectory(prefix="cudashim-pip-") as name:
        status = Install(theirs, as_of, Path(name)).run()
    raise child.exit_as(status)


def _split(arguments: list[str], names: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """The flags with those names and their values, and the rest."""
    ours: list[str] = []
    theirs: list[str] = []
    for argument in arguments:
        is_value = bool(ours) and ours[-1] in names
        is_ours = is_value or argument.partition("=")[0] in names
        (ours if is_ours else theirs).append(argument)
    return ours, theirs


def _day(text: str) -> date | Literal["now"]:
    if text == "now":
        return "now"
    try:
        return date.fromisoformat(text)
    except ValueError:
        given = "nothing" if text == "--as-of" else repr(text)
        fail(f"--as-of takes a day, such as 2020-12-31, or `now`, but was given {given}.")
