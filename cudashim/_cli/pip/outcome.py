"""What the command and pip's process tell each other. pip may run several times for one install."""

from __future__ import annotations

import dataclasses
import pickle
from dataclasses import field
from datetime import date
from pathlib import Path
from typing import Literal, NamedTuple


class Pick(NamedTuple):
    """A release that pip took from an index, or found installed where the user had pinned it."""

    version: str
    uploaded: date | None
    how: Literal["pinned", "moved", "dated", "newest"]
    note: str | None = None  # for the user, if plain pip would have taken another


class Bound(NamedTuple):
    value: str
    reason: str


@dataclasses.dataclass
class Lessons:
    """What a run of pip found out, or the imports after it. A new lesson means another run."""

    # Names or URLs whose builds turned out to need CUDA, and are now left out.
    unbuildable: list[str] = field(default_factory=list)
    # For each package, the highest version that failed here. None once that is taken back.
    floors: dict[str, Bound | None] = field(default_factory=dict)
    # Packages that were too new for a pinned one, which each names, and so get that one's day.
    peers: dict[str, str] = field(default_factory=dict)
    # Requirements to add, each a specifier.
    limits: dict[str, Bound] = field(default_factory=dict)


@dataclasses.dataclass
class Outcome:
    as_of: date | Literal["now"] | None  # the flag
    before: dict[str, str]  # what was installed when the command began
    lessons: Lessons = field(default_factory=Lessons)
    day: date | None = None  # the day in force
    mending: bool = False  # an earlier run succeeded, and this one replaces what did not import
    files: dict[str, tuple[str, str]] = field(default_factory=dict)  # a pipe reads only once
    picks: dict[str, Pick] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # for the user, from any run

    # Each run writes the rest afresh.
    changes: list[str] = field(default_factory=list)  # for the user, with reasons
    missing: list[str] = field(default_factory=list)  # CUDA-only, and left out
    # Real distributions that are installed already, and that a stand-in must replace.
    in_the_way: list[str] = field(default_factory=list)
    to_import: list[str] = field(default_factory=list)  # the direct requirements
    failure: str | None = None  # what failed, and the next step
    hashed: bool = False
    dry_run: bool = False

    def for_another_run(self) -> Outcome:
        return dataclasses.replace(
            self, changes=[], missing=[], in_the_way=[], to_import=[], failure=None
        )

    def save(self, folder: Path) -> None:
        """The folder is private to this command."""
        (folder / "outcome").write_bytes(pickle.dumps(self))

    @staticmethod
    def load(folder: Path) -> Outcome:
        outcome: Outcome = pickle.loads((folder / "outcome").read_bytes())
        return outcome
