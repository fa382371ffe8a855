"""`cudashim pip install`: pip does the work, with some requirements changed."""

from __future__ import annotations

import importlib.util
import os
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

from ..._catalog import packages
from ..._core import output
from ..._provided import _advice, _choice
from .. import child, flags
from ..failure import fail
from . import wheels
from .outcome import Outcome

USAGE = """\
usage: cudashim pip install [--backend NAME] [--provide NAME,...] [pip's arguments]

Runs pip, but keeps the installed torch, leaves out NVIDIA's runtime wheels, and
installs stand-ins for flash_attn, xformers, apex and pynvml. With --provide nvcc,
CUDA extensions are built for the host. On an NVIDIA machine it is plain pip.
"""
_OUR_FLAGS = ("--backend", "--provide")  # --quiet and --report are pip's own
_PIP = [sys.executable, "-m", "pip"]
# The current folder is off the path, as for pip: it may hold a module named like a standard one.
_HOOKED_PIP = f"""\
import sys
sys.path[:] = filter(None, sys.path)
from {__name__}.hooks import main
sys.exit(main(sys.argv[1], sys.argv[2:]))
"""


def main(arguments: list[str]) -> None:
    ours, theirs = _split(arguments)
    given, _ = flags.parse(ours, USAGE)
    if importlib.util.find_spec("pip") is None:
        fail("this environment has no pip. Add it with `python -m ensurepip`.")
    if not theirs or not {"-h", "--help"}.isdisjoint(theirs):
        print(USAGE, end="", flush=True)
    _advice.remember_command(arguments)
    child.prepare_exit()
    untouched = dict(os.environ)
    flags.install({**given, "quiet": True, "report": False})
    if "install" not in theirs or _choice.on_nvidia():
        raise child.exit_as(child.run([*_PIP, *theirs], untouched)[0])
    with tempfile.TemporaryDirectory(prefix="cudashim-pip-") as name:
        status = _install(theirs, Path(name))
    raise child.exit_as(status)


def _split(arguments: list[str]) -> tuple[list[str], list[str]]:
    ours: list[str] = []
    theirs: list[str] = []
    for argument in arguments:
        is_value = bool(ours) and ours[-1] in _OUR_FLAGS
        is_ours = is_value or argument.partition("=")[0] in _OUR_FLAGS
        (ours if is_ours else theirs).append(argument)
    return ours, theirs


def _install(arguments: list[str], folder: Path) -> int:
    """Run pip until it has found every requirement that needs CUDA to build."""
    outcome = Outcome()
    while True:
        known = outcome.unbuildable
        Outcome(unbuildable=known).save(folder)
        command = [sys.executable, "-c", _HOOKED_PIP, str(folder), *arguments]
        status, signals = child.run(command, dict(os.environ))
        outcome = Outcome.load(folder)
        if status <= 0 or signals or outcome.unbuildable == known:
            break
        _say("that requirement needs CUDA to build. Trying again without it.")
    if status == 0:
        status = _replace_nvidia_builds(outcome.in_the_way, folder)
    if outcome.unbuildable and "nvcc" not in _choice.asked():
        Path(_advice.note_for("nvcc")).touch()
    for change in outcome.changes:
        _say(change)
    if status != 0 or not outcome.missing:
        return status
    done = "would be" if outcome.dry_run else "was"
    _say(f"everything else {done} installed, but these need CUDA: {', '.join(outcome.missing)}")
    return 1


def _replace_nvidia_builds(distributions: list[str], folder: Path) -> int:
    """pip takes NVIDIA's build, from an earlier plain install, to satisfy the requirement."""
    paths = []
    for name in distributions:
        stand_in = packages.stand_in_for_distribution(name)
        assert stand_in is not None
        version = metadata.version(name).partition("+")[0]
        paths.append(str(wheels.write(folder, name, stand_in, version)))
    options = ["--force-reinstall", "--no-deps", "--no-index"]
    return subprocess.call([*_PIP, "install", *options, *paths]) if paths else 0


def _say(message: str) -> None:
    sys.stderr.write(f"cudashim: {output.printable(message)}\n")
