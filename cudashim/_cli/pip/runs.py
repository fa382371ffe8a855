"""One install, in which pip is run again for as long as a failure teaches something."""

from __future__ import annotations

import copy
import os
import subprocess
import sys
from collections import defaultdict
from datetime import date
from pathlib import Path
from typing import Literal

from ..._catalog import packages
from ..._core import output
from ..._provided import _advice, _choice
from .. import child
from . import imports, installed, mending, wheels
from .importer import TORCH_WITH_NUMPY
from .imports import Failure
from .outcome import Outcome

_MOST_MENDS = 20  # librosa 0.6 takes ten
# The current folder is off the path, as for pip: it may hold a module named like a standard one.
_START = "import sys\nsys.path[:] = filter(None, sys.path)\n"
_HOOKED_PIP = (
    f"{_START}from {__package__}.hooks import main\nsys.exit(main(sys.argv[1], sys.argv[2:]))"
)
_PLAIN_PIP = f"""{_START}from cudashim._lifecycle import installers
installers.stand_aside()
from pip._internal.cli.main import main
sys.exit(main())"""


def _say(message: str) -> None:
    sys.stderr.write(f"cudashim: {output.printable(message)}\n")


class Install:
    def __init__(self, arguments: list[str], as_of: date | Literal["now"] | None, folder: Path):
        self._arguments, self._folder = arguments, folder
        self._outcome = Outcome(as_of, installed.versions())
        self._stopped = False  # by a signal
        self._stand_ins: dict[str, str] = {}  # each that an import needs, and for what

    def run(self) -> int:
        """Install, check, and say what was changed. Returns the exit status."""
        status = self._run_pip()
        if status == 0:
            status = self._replace_nvidia_builds()
        failures = self._import_and_mend() if status == 0 else []
        outcome = self._outcome
        if outcome.lessons.unbuildable and "nvcc" not in _choice.asked():
            Path(_advice.note_for("nvcc")).touch()
        dated = [pick.note for _, pick in sorted(outcome.picks.items()) if pick.note]
        for change in dict.fromkeys([*outcome.changes, *outcome.notes, *dated]):
            _say(change)
        if status != 0:
            if status > 0 and not self._stopped and outcome.failure:
                _say(outcome.failure)
            return status
        for stand_in, name in self._stand_ins.items():
            _say(f"{name} imports {stand_in}, so run the program with --provide {stand_in}")
        for failure in failures:
            _say(mending.last_word_on(failure))
        if outcome.missing:
            done = "would be" if outcome.dry_run else "was"
            names = ", ".join(outcome.missing)
            _say(f"everything else {done} installed, but these need CUDA: {names}")
        return 1 if failures or outcome.missing else 0

    def _run_pip(self) -> int:
        """Run pip until it succeeds, or fails for a reason that another run would not avoid."""
        while True:
            lessons = self._outcome.lessons
            self._outcome.for_another_run().save(self._folder)
            arguments = [*["--quiet"] * self._outcome.mending, *self._arguments]
            command = [sys.executable, "-c", _HOOKED_PIP, str(self._folder), *arguments]
            status, signals = child.run(command, dict(os.environ))
            self._outcome = Outcome.load(self._folder)
            self._stopped = status < 0 or bool(signals)
            learnt = self._outcome.lessons
            is_new = (learnt.unbuildable, learnt.floors) != (lessons.unbuildable, lessons.floors)
            if status == 0 or self._stopped or not is_new:
                return status
            if learnt.unbuildable != lessons.unbuildable:
                _say("that requirement needs CUDA to build. Trying again without it.")
            else:
                _say("that release does not build here. Trying a later one.")

    def _replace_nvidia_builds(self) -> int:
        """pip takes NVIDIA's build, from an earlier plain install, to satisfy the requirement."""
        paths = []
        for name in self._outcome.in_the_way:
            stand_in = packages.stand_in_for_distribution(name)
            assert stand_in is not None
            version = self._outcome.before[name].partition("+")[0]
            paths.append(str(wheels.write(self._folder, name, stand_in, version)))
        options = ["install", "--force-reinstall", "--no-deps", "--no-index"]
        return subprocess.call([sys.executable, "-c", _PLAIN_PIP, *options, *paths]) if paths else 0

    def _to_import(self) -> list[str]:
        outcome, now = self._outcome, installed.versions()
        names = [name for name in outcome.to_import if name in now]
        if "torch" in now and now.get("numpy") not in (None, outcome.before.get("numpy")):
            names += [TORCH_WITH_NUMPY] if installed.is_compiled("numpy") else []
        return names

    def _failures(self, names: list[str]) -> list[Failure]:
        return imports.failures(names, self._folder, self._stand_ins)

    def _import_and_mend(self) -> list[Failure]:
        """The requirements that do not import, even with other releases."""
        failures = self._failures(self._to_import())
        tried: dict[str, set[str]] = defaultdict(set)  # the packages that moved, for each one
        for _ in range(_MOST_MENDS):
            lessons = copy.deepcopy(self._outcome.lessons)
            for failure in failures:
                if moved := mending.mend(self._outcome, failure):
                    tried[failure.name].add(moved)
            if self._outcome.lessons == lessons:
                break
            _say(f"could not import {', '.join(f.name for f in failures)}. Trying other releases.")
            if not self._run_again():
                self._outcome.lessons = lessons
                break
            failed = [failure.name for failure in failures]
            others = [name for name in self._to_import() if name not in failed]
            failures = self._failures(failed)
            failures = failures or self._failures(others)
        else:
            failures = self._failures(self._to_import())
        still = {failure.name for failure in failures}
        helped = set().union(*(moved for name, moved in tried.items() if name not in still))
        if in_vain := set().union(*(tried[name] for name in still)) - helped:
            mending.take_back(self._outcome.lessons, in_vain)
            self._run_again()
        if failures and self._outcome.mending:  # the others have not been checked since
            failures = self._failures(self._to_import())
        return failures

    def _run_again(self) -> bool:
        """False if pip fails, which leaves the environment as the last run did."""
        good = self._outcome
        good.mending = True
        if self._run_pip() == 0:
            return True
        if self._stopped:
            raise SystemExit(1)
        self._outcome = good
        return False
