"""Scan each repository's entry point, then import it under the shim as scan said to.

    unshare -rn python -m compat_matrix.repositories.run CHECKOUTS

CHECKOUTS holds a git checkout of each repository in list.json, under its own name. This fetches
and installs nothing. It does run those repositories' code, so it insists on having no network.
"""

import argparse
import contextlib
import datetime
import io
import json
import os
import platform
import re
import socket
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

from cudashim._cli import scan as scan_command

HERE = Path(__file__).parent
VERSION = 1
TIMED_OUT = "not imported after"
NEEDS_NETWORK = "it downloads at import"
_NO_NETWORK = re.compile(r"^\S*(LocalEntryNotFoundError|URLError|ConnectionError):", re.MULTILINE)
_OFFLINE = {"HF_HUB_OFFLINE": "1", "WANDB_MODE": "disabled", "YOLO_AUTOINSTALL": "false"}


def read(path):
    data = json.loads(Path(path).read_text(encoding="utf-8"))
    if not isinstance(data, dict) or data.get("version") != VERSION or "repositories" not in data:
        raise ValueError(f"{path} is not a version {VERSION} file of repositories")
    return data


def scan(repository, checkout):
    """In this process, which saves loading torch for each. Scan runs none of their code."""
    arguments = ["--entry", "--json", "--backend", "sim", *repository["entry"].split()]
    output, before = io.StringIO(), os.getcwd()
    os.chdir(checkout)
    try:
        with contextlib.redirect_stdout(output), contextlib.suppress(SystemExit):
            scan_command.main(arguments)
    finally:
        os.chdir(before)
    if not output.getvalue():
        sys.exit(f"scan gave no answer for {repository['name']}")
    return json.loads(output.getvalue())["entry"]


def _reason(stderr, checkout):
    """The error, and the last line of the repository's own that led to it."""
    errors = re.findall(r"^[\w.]*(?:Error|Exception)\b.*", stderr, re.MULTILINE)
    reason = (errors or stderr.strip().splitlines() or ["no message"])[-1]
    places = re.findall(rf'File "{re.escape(str(checkout))}/(.+?)", line (\d+)', stderr)
    for folder in (checkout, sysconfig.get_path("purelib"), HERE.parents[1]):
        reason = reason.replace(f"{folder}/", "")
    reason = re.sub(r"(?<![\w.:/])/[\w./-]+/", ".../", reason)[:200]
    reason = NEEDS_NETWORK if _NO_NETWORK.search(stderr) else reason
    return f"{':'.join(places[-1])}: {reason}" if places else reason


def start(repository, checkout, answer, timeout):
    """None if it imports, else why not."""
    variables = {**os.environ, **_OFFLINE, **repository.get("variables", {})}
    if re.search(r"PYTHONPATH=| -e \.", " ".join(answer["commands"])):
        variables["PYTHONPATH"] = os.pathsep.join([str(checkout), str(checkout / "src")])
    flags = ["--backend", "sim"]
    flags += ["--provide", ",".join(answer["provide"])] if answer["provide"] else []
    entry = repository.get("imports", repository["entry"].removeprefix("-m "))
    try:
        done = subprocess.run(
            [sys.executable, "-m", "cudashim.run", *flags, HERE / "probe.py", entry],
            cwd=answer["folder"],
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        return f"{TIMED_OUT} {timeout} s"
    return None if "probe: imported, on sim" in done.stdout else _reason(done.stderr, checkout)


def try_one(repository, checkout, timeout):
    head = subprocess.run(
        ["git", "-C", checkout, "rev-parse", "HEAD"], capture_output=True, text=True
    )
    if head.stdout.strip() != repository["commit"]:
        sys.exit(f"{checkout} must be a checkout of {repository['name']} at {repository['commit']}")
    answer = scan(repository, checkout)
    failure = start(repository, checkout, answer, timeout)
    blocker = answer["blocked_by"]
    return {
        "verdict": answer["verdict"],
        "provide": answer["provide"],
        "blocked_by": blocker and f"{blocker['file']}:{blocker['line']}: {blocker['what']}",
        "unless": len(answer["unless"]),
        "not_installed": answer["not_installed"],
        "to_replace": answer["to_replace"],
        "imported": failure is None,
        "failure": failure,
    }


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checkouts", type=Path)
    parser.add_argument("--only", nargs="+", metavar="NAME", help="redo these, and keep the rest")
    parser.add_argument("--list", default=HERE / "list.json", type=Path)
    parser.add_argument("--output", default=HERE / "results.json", type=Path)
    parser.add_argument("--timeout", default=1800, type=int, help="seconds for each import")
    options = parser.parse_args(arguments)
    if any(name != "lo" for _, name in socket.if_nameindex()):
        parser.error("these programs download and report usage. Run this under `unshare -rn`.")
    try:
        wanted = read(options.list)["repositories"]
        rows = read(options.output)["repositories"] if options.output.exists() else {}
    except (OSError, ValueError) as error:
        parser.error(str(error))
    by_folder = {each["name"].partition("/")[2]: each for each in wanted}
    if unknown := set(options.only or ()).difference(by_folder):
        parser.error(f"not in {options.list}: {', '.join(sorted(unknown))}")
    packages = {each.name.lower(): each.version for each in metadata.distributions()}
    results = {
        "version": VERSION,
        "backend": "sim",
        "python": platform.python_version(),
        "date": datetime.date.today().isoformat(),
        "packages": dict(sorted(packages.items())),
        "repositories": rows,
    }
    for folder in options.only or by_folder:
        repository, checkout = by_folder[folder], (options.checkouts / folder).resolve()
        row = rows[repository["name"]] = try_one(repository, checkout, options.timeout)
        print(f"{folder}: scan says {row['verdict']}; {row['failure'] or 'imported'}", flush=True)
        options.output.write_text(json.dumps(results, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
