"""The `cudashim` command."""

from __future__ import annotations

import importlib
import sys

from .failure import fail

USAGE = """\
usage: cudashim COMMAND [arguments]

  run      run a CUDA-only program on this machine's device
  exec     run any command, with the shim in every Python process below it
  pip      `pip install`, keeping this torch and standing in for CUDA-only packages
  scan     say what a repository needs, without running it
  doctor   show which backend is chosen and why, and test it

Each command takes --help. `cudashim --version` prints the version.
"""


def main() -> None:
    command, *arguments = sys.argv[1:] or [""]
    if command in ("run", "exec", "pip", "scan", "doctor"):
        importlib.import_module(f"{__package__}.{command}").main(arguments)
    elif command in ("-h", "--help"):
        sys.stdout.write(USAGE)
    elif command == "--version":
        print("cudashim", sys.modules["cudashim"].__version__)
    else:
        problem = f"unknown command {command!r}" if command else "no command"
        fail(f"{problem}. Choose run, exec, pip, scan or doctor.")
