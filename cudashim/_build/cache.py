"""The cache of compiled code: its keys, locks and permissions.

Libraries are loaded from it, so nobody else may be able to write to it. Whatever is in it is
finished: work is done in a scratch folder, and then renamed.
"""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from .._core.errors import BuildError

_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG)


def digest(*parts: object) -> str:
    """A short key for whatever goes into a build."""
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(part if isinstance(part, bytes) else ascii(part).encode())
    return hashed.hexdigest()[:24]


def require_private(path: Path) -> None:
    """Refuse a file or folder that another user could have changed."""
    status = path.stat()
    shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and not status.st_mode & stat.S_ISVTX
    if shared or status.st_uid not in (os.getuid(), 0):
        raise BuildError(
            f"cudashim: other users can write to {path}, so no code is loaded from it. "
            "Run `chmod go-w` on it, or set CUDASHIM_CACHE_DIR to a private folder."
        )


def _unwritable(folder: Path, error: OSError) -> BuildError:
    return BuildError(
        f"cudashim: cannot keep builds in {folder}: {error}. "
        "Free some space there, or set CUDASHIM_CACHE_DIR to a writable folder."
    )


def folder() -> Path:
    """The cache's folder, which is made if need be."""
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    root = Path(os.environ.get("CUDASHIM_CACHE_DIR") or Path(base, "cudashim")).absolute()
    for level in (root, root / "builds"):
        try:
            level.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise _unwritable(root, error) from None
        require_private(level)
    return level


@contextlib.contextmanager
def workspace(name: str) -> Iterator[Path]:
    """A scratch folder, for one process at a time. What is finished is renamed out of it.

    The kernel drops the lock of a killed process, so nothing ever waits for a dead one.
    """
    import fcntl

    home, work = folder(), None
    try:
        with open(home / f"{name}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            for leftover in home.glob(f"{name}.work-*"):
                shutil.rmtree(leftover, ignore_errors=True)
            with tempfile.TemporaryDirectory(
                prefix=f"{name}.work-", dir=home, ignore_cleanup_errors=True
            ) as work:
                yield Path(work)
    except OSError as error:
        if work is None or error.errno in _CANNOT_WRITE:
            raise _unwritable(home, error) from None
        raise


def cached(name: str, make: Callable[[Path], object]) -> Path:
    """The file or folder of this name, which `make` writes if there is none."""
    path = folder() / name
    if not path.exists():
        with workspace(name) as work:
            if not path.exists():
                make(work / name)
                (work / name).replace(path)
    return path
