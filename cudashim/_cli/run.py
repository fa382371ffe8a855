"""`cudashim run`: install the shim, then become the program as python itself would."""

from __future__ import annotations

import builtins
import contextlib
import importlib.util
import marshal
import os
import runpy
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import BuiltinImporter, PathFinder, SourceFileLoader, SourcelessFileLoader
from types import ModuleType, TracebackType
from typing import Any

from .._core import state
from .._patches.retired.syntax import compile_program
from .._provided import _advice
from . import flags
from .failure import fail

USAGE = """\
usage: python -m cudashim.run [settings] (SCRIPT | -m MODULE | -c CODE | -) [args]

Runs a program as python would, with its CUDA work sent to this machine's device.
"""

_run_module_as_main: Any = runpy._run_module_as_main  # type: ignore[attr-defined]  # what python itself calls


def main(arguments: list[str]) -> None:
    given, rest = flags.parse(arguments, USAGE)
    _advice.remember_command(arguments)
    launcher_arguments = [given.pop("local_rank")] if "local_rank" in given else []
    safe_path = bool(getattr(sys.flags, "safe_path", sys.flags.isolated))
    if not safe_path:
        del sys.path[0]  # ours; the program gets its own
    start, first_path = _prepare(rest, safe_path)
    sys.argv[1:1] = launcher_arguments
    sys.orig_argv = [sys.orig_argv[0], *rest]
    if first_path is not None:
        sys.path.insert(0, first_path)
    flags.install(given)
    _give_way_to_program(first_path)

    # A fresh, permanent __main__: pickle and multiprocessing look classes up in it, even at exit.
    module = ModuleType("__main__")
    vars(module).update(__builtins__=builtins, __loader__=BuiltinImporter)
    if sys.version_info < (3, 14):
        module.__annotations__ = {}
    _previous_mains.append(sys.modules["__main__"])
    sys.modules["__main__"] = module
    state.reset()  # what was learnt about our own __main__
    with _plain_traceback():
        start(vars(module))


_previous_mains: list[ModuleType] = []  # still running, so they must stay alive


def _prepare(
    rest: list[str], safe_path: bool
) -> tuple[Callable[[dict[str, Any]], None], str | None]:
    """Set argv, and return how to start the program and what python would put first on its path."""
    target = rest[0] if rest else ""
    if target[:2] in ("-m", "-c"):
        if len(target) == 2 and len(rest) < 2:
            fail(f"{target} needs a value. See --help.")
        value, *arguments = [target[2:], *rest[1:]] if target[2:] else rest[1:]
        sys.argv = [target[:2], *arguments]
        if target[:2] == "-m":
            folder = None if safe_path else os.getcwd()
            top = value.partition(".")[0]
            if not (
                top.isidentifier() and importlib.util.find_spec(top)
            ) and not PathFinder.find_spec(top, [folder or ""]):
                fail(
                    f"no module named {top!r}. Check its spelling, and that it is installed "
                    "in this environment."
                )
            return lambda namespace: _run_module_as_main(value), folder
        return lambda namespace: _run_command(value, namespace), None if safe_path else ""
    sys.argv = rest or [""]
    if target in ("", "-"):
        if not target and (sys.stdin is None or sys.stdin.isatty()):
            fail("nothing to run. Give a script, -m MODULE or -c CODE.")
        folder = None if safe_path else ""
        return lambda namespace: _run_file("<stdin>", sys.stdin.buffer.read(), namespace), folder
    if target.startswith("-") and not os.path.exists(target):
        fail(
            f"unknown flag {target}. Python's own flags go first: "
            f"python {target} -m cudashim.run ..."
        )
    path = os.path.join(os.getcwd(), target)
    if target == "." and sys.version_info >= (3, 11):
        path = os.getcwd()
    if _is_importable_container(path):
        if PathFinder.find_spec("__main__", [path]) is None:
            fail(f"{target!r} has no __main__.py. Give the path of a Python script.")
        return lambda namespace: _run_module_as_main("__main__", alter_argv=False), path
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        fail(f"cannot open {target!r}: {error.strerror}. Give the path of a Python script.")
    folder = None if safe_path else os.path.dirname(os.path.realpath(path))
    return lambda namespace: _run_file(path, source, namespace), folder


def _is_importable_container(path: str) -> bool:
    for hook in sys.path_hooks:
        with contextlib.suppress(ImportError):
            return hook(path) is not None
    return False


def _give_way_to_program(folder: str | None) -> None:
    """Forget standard modules that only we imported, if the program has its own of that name."""
    try:
        names = {
            name.removesuffix(".py") for name in os.listdir(folder or ".") if name.endswith(".py")
        }
    except OSError:
        return
    loaded = list(sys.modules)
    for name in names.intersection(loaded[loaded.index("runpy") + 1 :], sys.stdlib_module_names):
        if "torch" not in sys.modules and getattr(sys.modules[name], "__file__", None):
            del sys.modules[name]


def _run_command(source: str, namespace: dict[str, Any]) -> None:
    if sys.version_info >= (3, 13):  # from which python shows the source of -c in tracebacks
        import linecache

        linecache.cache["<string>"] = (
            len(source),
            None,
            source.splitlines(keepends=True),
            "<string>",
        )
    exec(compile_program(source, "<string>", "exec"), namespace)


def _run_file(path: str, source: bytes, namespace: dict[str, Any]) -> None:
    compiled = source.startswith(importlib.util.MAGIC_NUMBER)
    namespace.update(__file__=path, __cached__=None)
    if path != "<stdin>":
        namespace["__loader__"] = (SourcelessFileLoader if compiled else SourceFileLoader)(
            "__main__", path
        )
    # From bytes, so that a BOM or a coding line is honoured.
    exec(
        marshal.loads(source[16:]) if compiled else compile_program(source, path, "exec"),
        namespace,
    )


def _is_ours(traceback: TracebackType) -> bool:
    frame = traceback.tb_frame
    return frame.f_globals is globals() or frame.f_code is compile_program.__code__


@contextlib.contextmanager
def _plain_traceback() -> Iterator[None]:
    """Let python end the process, for its exit code and signal, but print none of our frames."""
    try:
        yield
    except SystemExit:
        raise
    except BaseException as error:
        traceback = error.__traceback__
        while traceback is not None and _is_ours(traceback):
            traceback = traceback.tb_next
        program_hook = sys.excepthook

        def once(kind: type[BaseException], value: BaseException, _: TracebackType | None) -> None:
            sys.excepthook = program_hook
            sys.last_traceback = traceback
            program_hook(kind, value.with_traceback(traceback), traceback)

        sys.excepthook = once
        raise
