"""Compile shortcuts.c while the package is built.

Without a C compiler, the wheel is pure Python.
"""

from __future__ import annotations

import os
import shlex
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_FOLDER = Path("cudashim", "_core", "speedups")


class CompileShortcuts(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        name = f"shortcuts{sysconfig.get_config_var('EXT_SUFFIX')}"
        # Beside the source for an editable install, so that the finished file can be renamed.
        folder = Path(self.root, _FOLDER)
        self._work = tempfile.TemporaryDirectory(dir=folder if version == "editable" else None)
        built = Path(self._work.name, name)
        if not _compile(folder / "shortcuts.c", built):
            self.app.display_warning(
                "cudashim: no C compiler worked, so a few calls will be slower"
            )
        elif version == "editable":
            built.replace(folder / name)
        else:
            build_data["force_include"][str(built)] = str(_FOLDER / name)
            build_data.update(pure_python=False, infer_tag=True)

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._work.cleanup()


def _compile(source: Path, target: Path) -> bool:
    # The code relies on the interpreter's lock for the references that it borrows.
    if os.name != "posix" or sysconfig.get_config_var("Py_GIL_DISABLED"):
        return False
    command = [*shlex.split(os.environ.get("CC") or "cc"), "-O2", "-fPIC", "-shared"]
    if sysconfig.get_platform().startswith("macosx"):
        command += ["-undefined", "dynamic_lookup"]
    command += [f"-I{sysconfig.get_path('include')}", str(source), "-o", str(target)]
    try:
        return subprocess.run(command, capture_output=True).returncode == 0
    except OSError:
        return False
