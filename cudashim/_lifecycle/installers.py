"""A job's own `pip install` goes to `cudashim pip`: plain pip would replace the vendor's torch."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from types import ModuleType

from .._core import import_hook, ledger
from .._provided import _choice

_START = """\
import sys
sys.path[:] = filter(None, sys.path)
sys.argv.insert(1, "pip")
from cudashim._cli.main import main
main()
"""
_Main = Callable[[list[str] | None], int]
_is_ours = False


def stand_aside() -> None:
    """Called in the pip that `cudashim pip` has started."""
    global _is_ours
    _is_ours = True


def redirect_pip() -> None:
    import_hook.when_imported("pip._internal.cli.main", _wrap_entry_points)


def _wrap_entry_points(module: ModuleType) -> None:
    if not os.path.isfile(module.__file__ or ""):
        return  # ensurepip runs it from a wheel, to install pip itself
    for name in vars(module).keys() & {"main", "cli"}:  # recent pips start at the second
        ledger.set_attribute(module, name, _redirected(getattr(module, name)))


def _could_replace_torch(arguments: list[str]) -> bool:
    from importlib import util

    # With this script pip fills the separate environment of a build.
    is_for_a_build = any(word.endswith("__pip-runner__.py") for word in sys.orig_argv)
    if _is_ours or is_for_a_build or {"install", "uninstall"}.isdisjoint(arguments):
        return False
    return util.find_spec("torch") is not None and not _choice.on_nvidia()


def _redirected(main: _Main) -> _Main:
    def redirected(args: list[str] | None = None) -> int:
        import subprocess

        arguments = sys.argv[1:] if args is None else args
        if not _could_replace_torch(arguments):
            return main(args)
        return subprocess.call([sys.executable, "-c", _START, *arguments], close_fds=False)

    return redirected
