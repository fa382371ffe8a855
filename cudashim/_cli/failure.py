"""How a command ends when it cannot start."""

from __future__ import annotations

import sys
from typing import NoReturn


def fail(message: str) -> NoReturn:
    sys.stderr.write(f"cudashim: {message}\n")
    raise SystemExit(2)
