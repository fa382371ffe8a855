"""Run a row's steps, under the shim as scan said to, and without it."""

from __future__ import annotations

import json
import re
import shlex
import subprocess
import time
from pathlib import Path

from . import advice, judge
from .judge import Stopped
from .row import Row, Step
from .workspace import Workspace

TRUST = "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"
_COMMAND = re.compile(r"((?:\w+=\S* )*)(python3? (?!-m torch\.distributed))?(.*)", re.DOTALL)
_SOURCE = ("*.py", "*.cu", "*.cuh", "*.cpp", "*.h", "*.sh", "*requirements*.txt")


def make_data(space: Workspace, row_file: Path) -> None:
    """In the row's environment, with the network, which a tokenizer may have to come over."""
    project = Path(__file__).parents[2]
    code = f"import runpy, sys; sys.path.append({str(project)!r}); "
    code += f"runpy.run_path({str(row_file)!r})['make_data']()"
    space.run(shlex.join(["python", "-P", "-c", code]), "data", network=True)
    edited = subprocess.check_output(
        ["git", "-C", space.checkout, "diff", "--name-only", "HEAD", "--", *_SOURCE], text=True
    )
    if edited:
        raise Stopped(f"its source was edited: {edited.split()[0]}")


def _under_shim(step: Step, row: Row, backend: str, provide: list[str]) -> str:
    flags = f"--backend {backend}"
    flags += f" --devices {row.devices}" if row.devices > 1 and backend in ("cpu", "sim") else ""
    flags += f" --provide {','.join(provide)}" if provide else ""
    variables, python, rest = _COMMAND.fullmatch(step.command).groups()
    if backend not in ("cpu", "sim"):  # a vendor's machine may have more cards than the row wants
        variables += f"CUDA_VISIBLE_DEVICES={','.join(map(str, range(row.devices)))} "
    return f"{variables}cudashim {'run' if python else 'exec'} {flags} {rest}"


def _files(space: Workspace, pattern: str) -> dict[Path, int]:
    paths = sorted(space.folder.glob(pattern)) if pattern else []
    return {path: path.stat().st_mtime_ns for path in paths}


def _run_step(
    space: Workspace, step: Step, line: str, log: str, variables: dict, earlier: list[dict]
) -> dict:
    before, started = _files(space, step.writes), time.monotonic()
    logged = {path: path.stat().st_size for path in _files(space, step.log)}
    output = space.run(line, log, until=step.until, variables=variables)
    seconds = round(time.monotonic() - started)
    for path in _files(space, step.log):
        output += judge.logged_text(path, logged.get(path, 0))
    written = [path for path, at in _files(space, step.writes).items() if before.get(path) != at]
    trainings = [each for each in earlier if each["kind"] == "train"]
    untrained = trainings[-1]["loss"][0] if trainings else None
    shown = judge.check(step, output, written, untrained)
    return {"kind": step.kind, "command": line, "seconds": seconds, **shown}


def _where_it_ran(step: Step, report_file: Path, backend: str) -> int | None:
    """The kernels that the device counted. A vendor's device counts none."""
    report = json.loads(report_file.read_text()) if report_file.exists() else {}
    on_device = report.get("backend") == backend and report["calls"] and report["kernels"] != 0
    if not on_device and step.kind != "prepare":
        raise Stopped("nothing ran on the device")
    return report.get("kernels")


def with_shim(space: Workspace, row: Row, backend: str, result: dict) -> None:
    """Add each step that counts to the result, and say where it stopped if it did."""
    trusted = {}
    for number, step in enumerate(row.steps, 1):
        said, log = result["scan"][advice.entry_point(step)[0]], f"{number}-{step.kind}"
        report_file = space.root / f"{log}.json"
        report_file.unlink(missing_ok=True)
        variables = {**said["variables"], **trusted, "CUDASHIM_REPORT_FILE": str(report_file)}
        line = _under_shim(step, row, backend, said["provide"])
        try:
            try:
                shown = _run_step(space, step, line, log, variables, result["steps"])
            except Stopped:
                # The checkpoint is the job's own, so do as the last lines advise.
                ending = (space.root / f"{log}.log").read_text(errors="replace")[-6000:]
                if TRUST in variables or f"{TRUST}=1" not in ending:
                    raise
                trusted[TRUST] = variables[TRUST] = "1"
                shown = _run_step(space, step, line, log, variables, result["steps"])
            shown["kernels"] = _where_it_ran(step, report_file, backend)
        except Stopped as stop:
            result["stopped"] = {"step": step.kind, "line": str(stop)}
            return
        result["steps"].append({**shown, "trusted": TRUST in variables})


def without_shim(space: Workspace, row: Row, result: dict) -> dict | None:
    """Where the same commands stop in the same environment, if they do."""
    earlier: list[dict] = []
    for number, step in enumerate(row.steps, 1):
        variables = {**result["scan"][advice.entry_point(step)[0]]["variables"], TRUST: "1"}
        log = f"baseline-{number}-{step.kind}"
        try:
            earlier.append(_run_step(space, step, step.command, log, variables, earlier))
        except Stopped as stop:
            return {"step": step.kind, "line": str(stop)}
    return None
