"""What a file in rows/ declares: one repository's job, and how to tell that each step worked.

Such a file is also run in the repository's own environment, to make the data, so this module and
made_up.py need only the standard library.
"""

from __future__ import annotations

import runpy
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

ROWS = Path(__file__).with_name("rows")


@dataclass(frozen=True)
class Step:
    """One command. Patterns are regular expressions, looked for in all that it prints."""

    kind: Literal["prepare", "train", "resume", "infer"]
    command: str  # a line for bash, as the README has it for an NVIDIA machine
    loss: str = ""  # train and resume: its one group is a loss
    expect: str = ""  # must be printed; its groups, if any, must be finite numbers
    writes: str = ""  # a glob of files that the step must make: a checkpoint, or a result
    until: str = ""  # for a program that never ends: press Ctrl-C once this is printed
    log: str = ""  # a glob of logs that count as printed; TensorBoard's give "tag value" lines


@dataclass(frozen=True)
class Row:
    name: str  # owner/name on GitHub
    commit: str
    steps: tuple[Step, ...]
    folder: str = "."  # where the README runs its commands
    devices: int = 1
    own_kernels: bool = False
    torchvision: bool = False  # whether it needs a torch for which torchvision has a release
    note: str = ""  # for the page: a step that it lacks, or what was scaled down and how

    @property
    def short_name(self) -> str:
        return self.name.partition("/")[2]


def load(folder: Path = ROWS) -> dict[str, tuple[Row, Path]]:
    """Each row and its file, by the name of the repository's folder."""
    found = ((runpy.run_path(str(path))["ROW"], path) for path in sorted(folder.glob("[!_]*.py")))
    return {row.short_name: (row, path) for row, path in found}
