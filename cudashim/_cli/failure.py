"""How a command ends when it cannot start."""

from __future__ import annotations

import sys
from typing import NoReturn


def fail(message: str, status: int = 2) -> NoReturn:
    sys.stderr.write(f"cudashim: {message}\n")
    raise SystemExit(status)
