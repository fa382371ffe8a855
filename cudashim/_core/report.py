"""Collect every process's rows into one report, as JSON or as a table.

Each process writes its part whenever a new row appears, so a killed rank loses only counts.
"""

from __future__ import annotations

import atexit
import contextlib
import glob
import json
import os
import sys
import textwrap
from collections.abc import Iterator
from typing import Any

from . import job, ledger, output, state, usage
from .errors import SettingError
from .registry import Fidelity

VERSION = 1
_FIELDS = ("version", "backend", "complete", "processes", "kernels", "calls")
_ORDER = [fidelity.value for fidelity in Fidelity]
interrupted = False  # a signal ended the command that this process only waited for


def check_destination(path: str) -> None:
    try:
        output.check_replaceable(path, _FIELDS)
    except FileExistsError as error:
        raise SettingError(f"report_file: {error}.") from None


def start() -> None:
    usage.on_new_row = _save
    atexit.register(_finish)
    ledger.on_undo(_stop)
    if job.is_root() and state.settings.report_file:
        _save()  # or a run that is killed early would leave the last run's report as its own


def _stop() -> None:
    atexit.unregister(_finish)
    _finish()
    usage.on_new_row = None


def _start_afresh_in_child() -> None:
    if usage.on_new_row:
        usage.rows.clear()
        # multiprocessing ends a forked child with os._exit, after running only its own finalizers.
        if util := sys.modules.get("multiprocessing.util"):
            util.register_after_fork(usage, lambda _: util.Finalize(None, _finish, exitpriority=0))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh_in_child)


def _own_part(finished: bool = False) -> dict[str, Any]:
    backend = state.backend
    return {
        "backend": backend.name if backend else None,
        "kernels": backend.kernel_count() if backend else None,
        "calls": [dict(row) for row in list(usage.rows.values())],
        "finished": finished and not interrupted,
        "finished_root": finished and job.is_root(),
    }


def _other_parts() -> Iterator[dict[str, Any]]:
    if job.VARIABLE not in os.environ:
        return
    for path in sorted(glob.glob(os.path.join(glob.escape(os.environ[job.VARIABLE]), "*.json"))):
        if os.path.basename(path) != f"{os.getpid()}.json":
            with contextlib.suppress(OSError, ValueError), open(path, encoding="utf-8") as file:
                yield json.load(file)


def collect() -> dict[str, Any]:
    return _merge([_own_part(), *_other_parts()])


def _as_file(own_part: dict[str, Any]) -> dict[str, Any]:
    """A file is complete only once every process has handed in its last counts."""
    parts = [own_part, *_other_parts()]
    roots = sum(part["finished_root"] for part in parts)
    ended = roots >= max(job.sibling_ranks, 1) and all(part["finished"] for part in parts)
    return {**_merge(parts), "complete": ended}


def _merge(parts: list[dict[str, Any]]) -> dict[str, Any]:
    merged: dict[tuple[str, str], dict[str, Any]] = {}
    for row in (row for part in parts for row in part["calls"]):
        known = merged.setdefault((row["call"], row["reason"]), row)
        if known is not row:
            known["count"] += row["count"]
            if "seconds" in row:
                known["seconds"] = known.get("seconds", 0) + row["seconds"]
    kernels = [part["kernels"] for part in parts if part["kernels"] is not None]
    return {
        "version": VERSION,
        "backend": next((part["backend"] for part in parts if part["backend"]), None),
        "complete": state.recording,
        "processes": sum(1 for part in parts if part["calls"]),
        "kernels": sum(kernels) if kernels else None,
        "calls": sorted(
            merged.values(),
            key=lambda row: (_ORDER.index(row["fidelity"]), -row["count"], row["call"]),
        ),
        "provided": [
            _stand_in(row) for row in merged.values() if row["call"].startswith(usage.PROVIDED)
        ],
    }


def _stand_in(row: dict[str, Any]) -> dict[str, str | None]:
    name, _, version = row["call"].removeprefix(usage.PROVIDED).partition(" ")
    return {"name": name, "version": version or None, "route": row["reason"]}


@contextlib.contextmanager
def _one_at_a_time(folder: str) -> Iterator[None]:
    with open(os.path.join(folder, "lock"), "w") as lock:
        if sys.platform != "win32":
            import fcntl

            fcntl.lockf(lock, fcntl.LOCK_EX)
        yield


def _save(finished: bool = False) -> None:
    try:
        folder = job.folder()
        with _one_at_a_time(folder):
            part = _own_part(finished)
            output.write_json(os.path.join(folder, f"{os.getpid()}.json"), part)
            path = state.settings.report_file
            if path and (part["finished_root"] or not output.is_stream(path)):
                output.write_json(path, _as_file(part), _FIELDS)
            if finished and job.is_root():
                _print_if_last(folder)
    except OSError as error:
        usage.warn_once(
            f"the report could not be saved: {error}. Check --report-file and TMPDIR.", key="report"
        )


def _print_if_last(folder: str) -> None:
    is_last = 1 + sum(part["finished_root"] for part in _other_parts()) >= job.sibling_ranks
    # After a crash the launcher kills the other ranks, so there will be no last one.
    crashed = hasattr(sys, "last_value") and not os.path.exists(os.path.join(folder, "printed"))
    if state.settings.report and (is_last or crashed):
        open(os.path.join(folder, "printed"), "w").close()
        sys.stderr.write(as_table(collect()))
    if is_last and job.sibling_ranks:
        import shutil

        shutil.rmtree(folder, ignore_errors=True)


def _finish() -> None:
    if usage.on_new_row and (job.is_root() or usage.rows):
        _save(finished=True)


def _short(place: str | None, width: int) -> str:
    place = output.printable((place or "").removeprefix(os.getcwd() + os.sep))
    return place if len(place) <= width else "..." + place[3 - width :]


def as_table(report: dict[str, Any]) -> str:
    if not report["calls"]:
        return "cudashim report: no CUDA call was redirected\n"
    processes = f"{report['processes']} process{'es' * (report['processes'] != 1)}"
    kernels = "" if report["kernels"] is None else f", {report['kernels']:,} kernels on the device"
    lines = [f"cudashim report: backend {report['backend']}, {processes}{kernels}"]
    lines.append(f"{'call':<37} {'count':>7} {'fidelity':<11} first use")
    for row in report["calls"]:
        call, reason = output.printable(row["call"]), output.printable(row["reason"])
        if "seconds" in row:
            reason += f" ({row['seconds']:.3f} s in all)"
        if len(call) > 37:
            call += f"\n{'':37}"
        lines.append(
            f"{call:<37} {row['count']:>7} {row['fidelity']:<11} {_short(row['first_use'], 22)}"
        )
        lines += textwrap.wrap(reason, 80, initial_indent="    ", subsequent_indent="    ")
    return "\n".join(lines) + "\n"
