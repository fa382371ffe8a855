"""What pip's process tells the command that started it."""

from __future__ import annotations

import dataclasses
import json
from pathlib import Path


@dataclasses.dataclass
class Outcome:
    changes: list[str] = dataclasses.field(default_factory=list)  # for the user, with reasons
    missing: list[str] = dataclasses.field(default_factory=list)  # CUDA-only, and left out
    # Names or URLs whose builds turned out to need CUDA. The next attempt leaves them out.
    unbuildable: list[str] = dataclasses.field(default_factory=list)
    # Real distributions that are installed already, and that a stand-in must replace.
    in_the_way: list[str] = dataclasses.field(default_factory=list)
    dry_run: bool = False

    def save(self, folder: Path) -> None:
        (folder / "outcome.json").write_text(json.dumps(dataclasses.asdict(self)))

    @classmethod
    def load(cls, folder: Path) -> Outcome:
        return cls(**json.loads((folder / "outcome.json").read_text()))
