"""A job: the process that installed the shim and its descendants, or one node's torchrun ranks."""

from __future__ import annotations

import atexit
import os
import sys
import time

from . import ledger, state

VARIABLE = "_CUDASHIM_JOB"  # the .pth file installs the shim in any Python that has it
_ANNOUNCED = "_CUDASHIM_ANNOUNCED"

_root_pid: int | None = None
# How many roots this job has, when a launcher without the shim started each of them.
sibling_ranks = 0


def join() -> None:
    global _root_pid, sibling_ranks
    if os.environ.get(VARIABLE):
        return
    _root_pid = os.getpid()
    if "TORCHELASTIC_RUN_ID" in os.environ:
        sibling_ranks = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
        attempt = os.environ.get("TORCHELASTIC_ERROR_FILE", "").rsplit(os.sep, 2)[0]
        identity = f"{os.getppid()}-{int.from_bytes(attempt.encode(), 'big') % (2**61 - 1):x}"
    else:
        sibling_ranks = 0
        identity = f"{os.getpid()}-{time.time_ns():x}"
    parent = next(filter(None, map(os.environ.get, ("TMPDIR", "TEMP"))), "/tmp")
    path = os.path.join(parent, f"cudashim-{identity}")
    ledger.set_variable(VARIABLE, path)
    if not sibling_ranks:
        atexit.register(_tidy, path)
        ledger.on_undo(lambda: atexit.unregister(_tidy))
        ledger.on_undo(lambda: _tidy(path))


def is_root() -> bool:
    return _root_pid == os.getpid()


def folder() -> str:
    """A private folder that the job's processes share.

    Made on demand; raises OSError if it cannot be.
    """
    path = os.environ.get(VARIABLE, "")
    os.makedirs(path, mode=0o700, exist_ok=True)
    if hasattr(os, "getuid") and os.lstat(path).st_uid != os.getuid():
        raise PermissionError(f"{path} belongs to another user")
    return path


def _tidy(path: str) -> None:
    if is_root() and os.path.isdir(path):
        import shutil

        shutil.rmtree(path, ignore_errors=True)


def _is_first_to(label: str) -> bool:
    if is_root() and sibling_ranks:
        return os.environ.get("LOCAL_RANK", "0") == "0"
    if is_root():
        return not os.path.exists(os.path.join(os.environ.get(VARIABLE, ""), label))
    try:
        os.close(os.open(os.path.join(folder(), label), os.O_CREAT | os.O_EXCL, 0o600))
    except FileExistsError:
        return False
    except OSError:
        return True
    return True


def announce(backend: str, message: str) -> None:
    """Say once per job which backend runs it."""
    if state.settings.quiet or os.environ.get(_ANNOUNCED) == backend:
        return
    if _is_first_to(f"announced-{backend}") and sys.stderr is not None:
        sys.stderr.write(f"cudashim: {message}\n")
        sys.stderr.flush()
    ledger.set_variable(_ANNOUNCED, backend)
