"""A checkout's day, which is that of its last commit, and whether that makes it old."""

from __future__ import annotations

import os
import subprocess
from datetime import date, datetime, timedelta, timezone

_OLD = timedelta(days=548)  # 18 months


def _git(folder: str, *arguments: str) -> str:
    """What git prints, or nothing if it fails. The checkout's own settings start no program."""
    environment = {k: v for k, v in os.environ.items() if k not in ("GIT_DIR", "GIT_WORK_TREE")}
    command = ["git", "-c", "core.fsmonitor=false", "-C", folder, *arguments]
    try:
        done = subprocess.run(
            command, env=environment, stdin=subprocess.DEVNULL, capture_output=True
        )
    except OSError:
        return ""
    return done.stdout.decode(errors="replace") if done.returncode == 0 else ""


def day_of(folder: str) -> date | None:
    """The day, in UTC, of the last commit of the checkout that a folder is part of.

    None if it has no history. A download that was unpacked inside another checkout has none.
    """
    if not _git(folder, "ls-tree", "HEAD"):
        return None
    seconds = _git(folder, "rev-list", "-1", "--timestamp", "HEAD", "--").partition(" ")[0]
    return datetime.fromtimestamp(int(seconds), timezone.utc).date() if seconds else None


def is_old(day: date) -> bool:
    """Whether today's releases are too likely to have left a checkout of that day behind."""
    return date.today() - day > _OLD


def imports(folder: str, module: str) -> bool:
    """Whether a tracked file, other than a setup.py, imports a module unconditionally."""
    pattern = rf"^(import|from) {module}([^[:alnum:]_]|$)"
    return bool(_git(folder, "grep", "-lE", pattern, "--", ":/*.py", ":/!*setup.py"))
