"""Ask scan about each command of a row, and install what it says to."""

from __future__ import annotations

import json
import re
import shlex
from itertools import takewhile

from .judge import Stopped
from .row import Row, Step
from .workspace import Workspace

_FROM_BEST_TO_WORST = ("runs", "stand-ins", "host-kernels", "unknown", "blocked")
_VARIABLE = re.compile(r"[A-Z_]+=")


def entry_point(step: Step) -> tuple[str, list[str]]:
    """The script or `-m MODULE` that a command starts, behind any launcher, and its arguments."""
    words = shlex.split(step.command)
    for at, word in enumerate(words):
        if word.endswith((".py", ".sh")):
            return word, words[at + 1 :]
        if word == "-m" and not words[at + 1].startswith("torch.distributed."):
            return f"-m {words[at + 1]}", words[at + 2 :]
    raise ValueError(f"no script or module is named in: {step.command}")


def _scan(space: Workspace, step: Step, backend: str) -> dict:
    entry, arguments = entry_point(step)
    line = f"cudashim scan --entry --json --backend {backend} {entry} -- {shlex.join(arguments)}"
    space.run(f"{line} > {shlex.quote(str(space.root / 'scan.json'))} || [ $? = 1 ]", "scan")
    try:
        return json.loads((space.root / "scan.json").read_text(encoding="utf-8"))["entry"]
    except ValueError:
        raise Stopped(f"scan gave no answer for {entry}") from None


def _digest(answer: dict) -> dict:
    blocker, words = answer["blocked_by"], shlex.split((answer["commands"] or [""])[-1])
    return {
        "verdict": answer["verdict"],
        "blocked_by": blocker and f"{blocker['file']}:{blocker['line']}: {blocker['what']}",
        "provide": answer["provide"],
        "variables": dict(word.split("=", 1) for word in takewhile(_VARIABLE.match, words)),
    }


def follow(space: Workspace, row: Row, backend: str, result: dict, install: bool = True) -> None:
    """Fill in `scan` and `install` of the result. Scan asks to be run again after an install."""
    result["scan"], done = {}, result["install"]
    for step in row.steps:
        entry = entry_point(step)[0]
        changed = entry not in result["scan"]
        while changed:
            answer = _scan(space, step, backend)
            result["scan"][entry] = _digest(answer)
            moves = [line for line in answer["commands"] if line.startswith("cd ")]
            new = [
                line
                for line in answer["commands"][:-1]
                if not any(f"{old} ".startswith(f"{line} ") for old in (*moves, *done))
            ]
            changed = install and bool(new)
            for line in new if install else ():
                done.append(line)
                space.run(" && ".join([*moves, line]), f"install-{len(done)}", network=True)


def verdict(result: dict) -> dict:
    """Scan's answer for the whole job: the worst of those for its commands."""
    answers = result["scan"].values() or [{"verdict": "unknown", "blocked_by": None}]
    return max(answers, key=lambda answer: _FROM_BEST_TO_WORST.index(answer["verdict"]))
