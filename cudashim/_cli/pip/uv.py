"""Keep uv from replacing torch below `cudashim exec`. It is not Python, so it cannot be hooked."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
from pathlib import Path

from ..._core import job
from ..failure import fail

_START = f"import sys; sys.path[:] = filter(None, sys.path); from {__name__} import main; main()"
_PROJECT_COMMANDS = {"sync", "add", "remove", "run"}  # each may replace the project's packages


def variables() -> dict[str, str]:
    """What to add to a command's environment.

    A `uv` of ours, first on PATH, refuses in plain words. For a uv that is found another way, a
    constraint makes any other torch unsatisfiable.
    """
    from . import installed

    folder = Path(job.folder(), "uv")
    if folder.exists():  # an outer command has done it
        return {}
    folder.mkdir()
    constraints = folder / "kept.txt"
    constraints.write_text("".join(f"{name}==={v}\n" for name, v in installed.kept().items()))
    added = {}
    if " " not in str(constraints):  # uv splits the variable at spaces
        added["UV_CONSTRAINT"] = f"{constraints} {os.environ.get('UV_CONSTRAINT', '')}".strip()
    if real := shutil.which("uv"):
        command = shlex.join([sys.executable, "-c", _START, os.path.abspath(real)])
        (folder / "uv").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (folder / "uv").chmod(0o700)
        added["PATH"] = f"{folder}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
    return added


def _project_uses_this_environment() -> bool:
    here = Path.cwd()
    project = next((p for p in (here, *here.parents) if (p / "pyproject.toml").is_file()), None)
    name = os.environ.get("UV_PROJECT_ENVIRONMENT", ".venv")
    return project is not None and (project / name).resolve() == Path(sys.prefix).resolve()


def _changes_packages(arguments: list[str]) -> bool:
    words = [argument for argument in arguments if not argument.startswith("-")]
    command = next((word for word in words if word == "pip" or word in _PROJECT_COMMANDS), None)
    if command is None or not {"--dry-run", "--help", "-h"}.isdisjoint(arguments):
        return False
    if command == "pip":
        return not {"install", "sync", "uninstall"}.isdisjoint(words)
    return "--no-sync" not in arguments and (
        "--active" in arguments or _project_uses_this_environment()
    )


def main() -> None:
    real, *arguments = sys.argv[1:]
    if _changes_packages(arguments):
        fail(
            "uv was not run, since it could replace the torch that the backend depends on. Use "
            "`pip install` in its place, which keeps torch here, or run uv outside cudashim."
        )
    os.execv(real, [real, *arguments])
