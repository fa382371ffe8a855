"""pip's build processes: they see the installed torch, through the shim."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ..._core import job
from ..._lifecycle.startup import other_environments
from ..._provided import _advice, _choice


def _take(note: str) -> bool:
    with contextlib.suppress(FileNotFoundError):
        os.remove(note)
        return True
    return False


class Builds:
    def __init__(self, failure: type[Exception], tell: Callable[[str], None]) -> None:
        self._failure, self._tell = failure, tell
        self._imported_torch = os.path.join(job.folder(), "build-imported-torch")
        self._unshimmed: set[str | None] = set()  # source folders that build only without it
        self.needed_cuda = False  # the last one failed for want of it
        self.projects: list[Any] = []  # pip's requirements, which know their source folders

    def run(self, call: Callable[..., Any], args: Iterable[Any], kwargs: dict[str, Any]) -> Any:
        """Stands for pip's `call_subprocess`."""

        def attempt(**variables: str) -> Any:
            extra = {
                **other_environments.variables(),
                other_environments.BUILDING: self._imported_torch,
                **variables,
                **(kwargs.get("extra_environ") or {}),
            }
            return call(*args, **{**kwargs, "extra_environ": extra})

        source = kwargs.get("cwd")
        if source in self._unshimmed:
            return attempt(CUDASHIM_BACKEND="cuda")
        _take(self._imported_torch)
        self.needed_cuda = False
        try:
            return attempt()
        except self._failure:
            self.needed_cuda = _take(_advice.note_for("nvcc"))
            if not _take(self._imported_torch):
                raise
        # A setup.py may refuse in words of its own, having found no toolkit.
        if source and "nvcc" not in _choice.asked() and any(Path(source).rglob("*.cu")):
            self.needed_cuda = True
        # Many a setup.py has a path for machines without CUDA, which plain pip would have taken.
        sys.stderr.write("cudashim: that build was told that CUDA is here. Trying without.\n")
        result = attempt(CUDASHIM_BACKEND="cuda")  # this backend patches nothing
        self._unshimmed.add(source)
        self.needed_cuda = False
        owners = [req for req in self.projects if req.source_dir and req.source_dir in str(source)]
        name = (owners[-1].name if owners else None) or source
        self._tell(f"{name}: built as on a machine without CUDA, since its CUDA build failed")
        return result
