"""`cudashim doctor`: which backend is chosen and why, then a test of it, fit for a bug report."""

from __future__ import annotations

import os
import platform
import re
import signal
import subprocess
import sys
import textwrap
from importlib import metadata

from .. import __version__, _api, _lifecycle
from .._backends import discovery
from .._backends.base import Backend
from .._backends.cuda import built_for
from .._core import state
from .._core.errors import SettingError
from .._core.lazy import torch
from .._core.output import printable
from .._lifecycle import children
from .._lifecycle.options import resolve
from .._provided import overview
from . import flags
from .failure import fail

USAGE = """\
usage: cudashim doctor [settings]

Shows which backend is chosen and why, and tests it. Exits 1 if something fails.
"""


def _row(label: str, text: str) -> None:
    text = text.replace(os.path.expanduser("~") + os.sep, "~" + os.sep)
    print(
        textwrap.fill(text, 80, initial_indent=f"  {label:<13} ", subsequent_indent=" " * 16),
        flush=True,
    )


def _versions() -> None:
    print("Versions")
    _row("cudashim", __version__)
    _row("python", f"{platform.python_version()} on {platform.system()} {platform.machine()}")
    for package in (
        "torch",
        "wrapt",
        *(backend.plugin for backend in discovery.known.values() if backend.plugin),
    ):
        try:
            _row(package, metadata.version(package))
        except metadata.PackageNotFoundError:
            continue


def _environment(before_install: dict[str, str]) -> None:
    print("Environment")
    rules = [backend.visibility for backend in discovery.known.values() if backend.visibility]
    names = [
        "CUDA_VISIBLE_DEVICES",
        *(name for rule in rules for name in (rule.variable, *rule.outranked_by)),
        *(rule.second_filter.variable for rule in rules if rule.second_filter),
    ]
    for name in (name for name in names if name in os.environ):
        _row(
            "visibility",
            f"{name}={os.environ[name]}"
            + " (by cudashim)" * (before_install.get(name) != os.environ[name]),
        )
    if not any(name in os.environ for name in names):
        _row("visibility", "no variable is set, so every device is visible")
    if children.has_pth_file():
        _row("children", "get the shim through cudashim.pth")
    else:
        _row("children", "get the shim through PYTHONPATH, since cudashim.pth is not installed")
    if rivals := discovery.rival_shims():
        _row("other shims", f"{', '.join(rivals)}: switch this off, or the two will conflict")
    else:
        _row("other shims", "none is on")


def _stand_ins() -> None:
    print("Stand-ins, for --provide")
    for status in overview():
        lead = f"provided as {status.version}" if status.provided else "not provided"
        _row(status.name, f"{lead}: {status.route}")


def _why_torch_cannot_load() -> list[str]:
    """Tried in a child, since a plugin beside the wrong build of torch can abort the process."""
    plugins = [b.plugin for b in discovery.possible(state.settings.backend) if b.plugin]
    if not plugins:
        return []
    program = "import cudashim, torch; cudashim.active_backend()"
    try:
        done = subprocess.run(
            [sys.executable, "-c", program], capture_output=True, errors="replace", timeout=300
        )
    except subprocess.TimeoutExpired:
        return ["importing torch did not finish in 300 s"]
    if done.returncode == 0:
        return []
    # Each link of a chain of exceptions, first cause first. C++ says "what():" as it aborts.
    causes = re.findall(r"^(?:[\w.]*(?:Error|Exception): | *what\(\): ).*", done.stderr, re.M)
    causes = [cause.strip() for cause in causes] or done.stderr.splitlines()[-3:]
    if done.returncode < 0:
        causes.append(f"importing torch ended with: {signal.strsignal(-done.returncode)}")
    if build := built_for():
        causes.append(f"This torch is a {build.upper()} build, which {plugins[0]} cannot use.")
    if not any("--backend cpu" in cause for cause in causes):
        causes.append(f"Repair {plugins[0]}, or pass --backend cpu to run without it.")
    return causes


def _choice(backend: Backend) -> None:
    print("Backend")
    _row("chosen", f"{backend.name}, {'as asked' if state.settings.backend else 'automatically'}")
    for name, reason in discovery.explain(backend.name):
        _row(f"not {name}", reason)


def _devices(backend: Backend) -> None:
    print("Devices")
    for index in range(backend.device_count()):
        facts = backend.properties(index)
        memory = f", {facts['total_memory'] / 2**30:.1f} GiB" if "total_memory" in facts else ""
        _row(f"cuda:{index}", f"{facts.get('name', backend.name)}{memory}")
    backend.check_index(None)
    for dtype in ("float16", "bfloat16", "float64"):
        _row(dtype, "yes" if _api.supports_dtype(getattr(torch, dtype)) else "no")


def _self_test() -> bool:
    """In a child, as legacy code, so that it also proves that children get the shim."""
    print("Self-test, in a child process", flush=True)
    script = os.path.join(os.path.dirname(__file__), "self_test.py")
    try:
        done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=300)
    except subprocess.TimeoutExpired:
        _row("FAILED", "no answer after 300 s")
        return False
    for line in done.stdout.splitlines():
        _row(*line.partition("\t")[::2])
    if done.returncode and "FAILED" not in done.stdout:
        _row("FAILED", f"exit {done.returncode}: {done.stderr.strip()[-400:]}")
    return done.returncode == 0


def main(arguments: list[str]) -> None:
    if hasattr(signal, "SIGPIPE"):  # end quietly under `| head`
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    given, rest = flags.parse(arguments, USAGE)
    if rest:
        fail(f"doctor takes only settings, not {rest[0]!r}. See --help.")
    before_install = dict(os.environ)
    try:
        _lifecycle.install(resolve(**{**given, "quiet": True}))
    except SettingError as error:
        fail(str(error))
    _versions()
    _environment(before_install)
    if causes := _why_torch_cannot_load():
        print("Problem")
        for cause in causes:
            _row("", printable(cause))
        raise SystemExit(1)
    try:
        backend = state.bound()
        _choice(backend)
        _devices(backend)
        _stand_ins()
    except Exception as error:
        print("Problem")
        _row(type(error).__name__, str(error))
        raise SystemExit(1) from None
    raise SystemExit(not _self_test())
