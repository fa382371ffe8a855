"""Install, train, resume and infer with each repository, and write one result file for each.

    python -m compat_matrix.repositories.run CHECKOUTS --base VENV --work FOLDER [NAME ...]

CHECKOUTS holds a git checkout of each repository under its own name, at the commit that its file
in rows/ names. This fetches none, and changes none. It does install their requirements and run
their code, so use a machine that you can throw away. It needs Linux, `unshare` and `ip`.
"""

from __future__ import annotations

import argparse
import datetime
import json
import platform
import subprocess
import sys
from pathlib import Path

from . import advice, job
from .judge import Stopped
from .row import ROWS, Row, load
from .workspace import Workspace

RESULTS = Path(__file__).with_name("results")
VERSION = 2


def _last_commit(folder: Path, form: str) -> str:
    command = ["git", "-C", folder, "log", "-1", f"--format={form}"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def _write(path: Path, result: dict) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(result, indent=1) + "\n", encoding="utf-8")


def _install(space: Workspace, row: Row, options: argparse.Namespace) -> dict:
    """Scan and install, afresh unless the last run's environment is to be used again."""
    saved = space.root / "installed.json"
    if options.reuse and saved.exists():
        space.go_back_to("installed")
        result = json.loads(saved.read_text(encoding="utf-8"))
    else:
        base = (options.vision_base if row.torchvision else None) or options.base
        space.create(base.absolute(), options.checkouts / row.short_name)
        result = {
            "version": VERSION,
            "name": row.name,
            "commit": row.commit,
            "last_changed": _last_commit(space.checkout, "%cs"),
            "backend": options.backend,
            "python": platform.python_version(),
            "base": space.packages(),
            "install": [],
            "steps": [],
            "stopped": None,
        }
    result["date"] = datetime.date.today().isoformat()
    result["cudashim"] = _last_commit(Path(__file__).parent, "%h")
    try:
        advice.follow(space, row, options.backend, result)
    except Stopped as stop:
        return {**result, "stopped": {"step": "install", "line": str(stop)}}
    result["installed"] = dict(sorted(space.packages().items() - result["base"].items()))
    space.keep("installed")
    _write(saved, result)
    return result


def _whole_job(space: Workspace, row: Row, row_file: Path, options: argparse.Namespace) -> dict:
    result = _install(space, row, options)
    if result["stopped"]:
        return result
    try:
        job.make_data(space, row_file)
    except Stopped as stop:
        return {**result, "stopped": {"step": "data", "line": str(stop)}}
    space.keep("with-data")
    if options.backend in ("cpu", "sim") and not options.draft:
        result["baseline"] = job.without_shim(space, row, result)
        space.go_back_to("with-data")
    job.with_shim(space, row, options.backend, result)
    return result


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("checkouts", type=Path)
    add("names", nargs="*", metavar="NAME", help="only these repositories")
    add("--base", type=Path, required=True, help="a venv that holds only torch and cudashim")
    add("--vision-base", type=Path, help="another, for the rows that need torchvision")
    add("--work", type=Path, required=True, help="where each row's environment and logs are kept")
    add("--backend", default="cpu", help="by default the host device")
    add("--reuse", action="store_true", help="keep what the last run installed")
    add("--draft", action="store_true", help="run no baseline, and write no result")
    add("--scan-only", action="store_true", help="only renew scan's verdicts in the results")
    add("--timeout", default=1800, type=float, help="seconds for each command")
    add("--rows", default=ROWS, type=Path, help="another folder of rows")
    add("--results", default=RESULTS, type=Path, help="another folder for the results")
    return parser


def main(arguments: list[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_intermixed_args(arguments)
    rows = load(options.rows)
    if unknown := set(options.names).difference(rows):
        parser.error(f"no row for {', '.join(sorted(unknown))}. There are: {', '.join(rows)}")
    for base in filter(None, (options.base, options.vision_base)):
        if not (base / "bin/cudashim").exists():
            parser.error(f"{base} must be a venv in which torch and cudashim are installed")
    wanted = [rows[name] for name in options.names or rows]
    for row, _ in wanted:
        if _last_commit(checkout := options.checkouts / row.short_name, "%H") != row.commit:
            parser.error(f"{checkout} must be a checkout of {row.name} at {row.commit}")
    failed = False
    for row, row_file in wanted:
        name = f"{row.short_name}-{options.backend}"
        space = Workspace(options.work.absolute() / name, row, options.timeout)
        path = options.results / f"{name}.json"
        if options.scan_only:
            if not (path.exists() and (space.root / "installed").exists()):
                print(f"{name}: skipped, since nothing is installed in {space.root}")
                continue
            result = json.loads(path.read_text(encoding="utf-8"))
            space.go_back_to("installed")
            advice.follow(space, row, options.backend, result, install=False)
        else:
            result = _whole_job(space, row, row_file.absolute(), options)
        _write(space.root / "draft.json" if options.draft else path, result)
        stop, verdict = result["stopped"], advice.verdict(result)["verdict"]
        outcome = f"stopped at {stop['step']}: {stop['line']}" if stop else "finished"
        print(f"{name}: {outcome} (scan: {verdict}; logs in {space.root})", flush=True)
        failed |= bool(stop)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
