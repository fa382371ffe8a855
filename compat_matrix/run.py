"""Run the cases on one backend, and write a result file."""

import argparse
import datetime
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cudashim._core import output

from . import expected, profiles
from .fork_server import ForkServer
from .suites import EVERY_COLUMN, HERE, SUITES

VERSION = 1
FIELDS = ("version", "backend", "evidence", "torch", "cases")
MOCK = "vendor's wheel, mock runtime"
MOCK_MODULE = "vendor's Python layer, mock module"
DESCRIBE = """
import json, torch, cudashim
print(json.dumps([torch.__version__, cudashim.active_backend().name, torch.cuda.get_device_name()]))
"""
UNDER_RIVAL = """
import importlib, runpy, sys, torch
importlib.import_module(sys.argv[1])
sys.argv = sys.argv[2:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""
# Other shims' own switches, with which they reach a case's child processes as cudashim does.
RIVAL_SWITCHES = {"torch_npu.contrib.transfer_to_npu": {"TORCH_TRANSFER_TO_NPU": "1"}}


def parse_arguments(arguments):
    parser = argparse.ArgumentParser(prog="python -m compat_matrix.run", description=__doc__)
    add = parser.add_argument
    add("--backend", help="as for cudashim.run; chosen automatically by default")
    add("--profile", choices=sorted(profiles.PACKAGES), help="the simulator, wearing this profile")
    add("--no-shim", action="store_true", help="on an NVIDIA GPU: check the cases themselves")
    add("--rival", metavar="MODULE", help="import this other shim in place of cudashim")
    add("--software", action="store_true", help="the device is a software driver, not hardware")
    add("--mock", action="store_true", help="the vendor's wheel runs over a mock, not hardware")
    add(
        "--mock-module", action="store_true", help="the vendor's Python runs over a mock of its C++"
    )
    add("--suite", action="append", choices=SUITES, help="only this suite (repeatable)")
    add("--case", action="append", help="only this case (repeatable)")
    add("--fork", action="store_true", help="fork each case from one interpreter; much quicker")
    add("--jobs", type=int, default=2)
    add("--output", type=Path, help="by default, for a whole run, a file in compat_matrix/results")
    return parser.parse_args(arguments)


class Runner:
    def __init__(self, options, environment):
        self.options, self.environment = options, environment
        self._thread = threading.local()

    def with_shim(self, flags=()):
        backend = self.options.profile or self.options.backend
        command = [sys.executable, "-m", "cudashim.run", "--quiet", *flags]
        command += ["--backend", backend] if backend else []
        return command + (["--devices", "2"] if backend in ("cpu", "sim") else [])

    def start(self, command, **variables):
        with tempfile.TemporaryDirectory() as folder:
            environment = {**self.environment, **variables}
            how = {"cwd": folder, "env": environment, "capture_output": True, "text": True}
            try:
                return subprocess.run(command, timeout=600, **how)
            except subprocess.TimeoutExpired:
                return subprocess.CompletedProcess(command, 1, "", "TimeoutError: after 600 s")

    def run(self, case, flags):
        if rival := self.options.rival:
            command = [sys.executable, "-c", UNDER_RIVAL, rival, case]
            return self.start(command, **RIVAL_SWITCHES.get(rival, {}))
        if self.options.no_shim:
            return self.start([sys.executable, case])
        if not self.options.fork:
            return self.start([*self.with_shim(flags), case])
        servers = vars(self._thread)
        if flags not in servers:
            servers[flags] = ForkServer(self.with_shim(flags), self.environment)
        with tempfile.TemporaryDirectory() as folder:
            return servers[flags].run(case, folder)


def chosen_cases(options, backend):
    """A device that cannot be simulated here runs every suite."""
    is_simulated = options.profile or backend in EVERY_COLUMN[:2]
    found = [
        (case, suite.flags)
        for name, suite in SUITES.items()
        if name in (options.suite or SUITES)
        and (options.suite or options.case or not is_simulated or backend in suite.columns)
        for case in suite.cases()
        if options.case is None or case.stem in options.case
    ]
    if missing := set(options.case or ()) - {case.stem for case, _ in found}:
        sys.exit(f"no such case, or its libraries are not installed: {', '.join(sorted(missing))}")
    return found


def outcome(done, limit):
    if done.returncode == 0:
        return {"result": "passed"}
    error = re.sub(r"(?<![\w.])/[\w.+-]+/[\w./+-]+", "<path>", expected.failure(done))[:200]
    is_known = limit is not None and expected.fails_as_stated(done, limit)
    return {"result": "failed", "reason": limit.reason if is_known else error, "error": error}


def evidence(options, backend):
    if options.profile:
        return "simulated profile"
    if backend in ("sim", "cpu"):
        return {"sim": "simulator", "cpu": "host CPU"}[backend]
    if options.mock or options.mock_module:
        return MOCK if options.mock else MOCK_MODULE
    if options.software:
        return "software driver"
    return "hardware" + " without the shim" * options.no_shim


def run_all(options, runner):
    described = runner.start([*runner.with_shim(), "-c", DESCRIBE])
    if described.returncode:
        sys.exit(described.stderr.strip().splitlines()[-1])
    torch_version, backend, device = json.loads(described.stdout.splitlines()[-1])
    limits, surprises = expected.limits(backend, torch_version, wheel=not options.profile), []

    def run_case(job):
        name = job[0].stem
        limit = None if options.rival else limits.get(name)
        result = outcome(runner.run(*job), limit)
        if not options.rival and result.get("reason") != (limit and limit.reason):
            surprises.append(name)
            print(
                output.printable(
                    f"unexpected: {name} {result['result']} {result.get('error', '')}"
                ),
                flush=True,
            )
        return name, result

    with ThreadPoolExecutor(options.jobs) as pool:
        results = dict(pool.map(run_case, chosen_cases(options, backend)))
    record = {
        "version": VERSION,
        "backend": backend,
        "shim": options.rival.rpartition(".")[2] if options.rival else "cudashim",
        "evidence": evidence(options, backend),
        "device": device,
        "torch": torch_version,
        "python": platform.python_version(),
        "date": datetime.date.today().isoformat(),
        "cases": results,
    }
    return record, surprises


def main(arguments=None):
    options = parse_arguments(arguments)
    try:
        if options.output:
            output.check_replaceable(str(options.output), FIELDS)
    except FileExistsError as error:
        sys.exit(f"--output: {error}.")
    with tempfile.TemporaryDirectory() as plugins:
        environment = dict(os.environ)
        if options.profile:
            paths = [str(profiles.install(options.profile, plugins)), environment.get("PYTHONPATH")]
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        record, surprises = run_all(options, Runner(options, environment))

    results = record["cases"].values()
    passed = sum(result["result"] == "passed" for result in results)
    score = f"{passed} of {len(results)} cases pass, {len(surprises)} unexpected"
    print(f"{record['backend']} ({record['evidence']}): {score}.")
    is_whole = not options.case and (options.rival or not options.suite)
    if options.output or is_whole:
        parts = [record["backend"], record["evidence"].replace("'", ""), record["torch"]]
        name = re.sub(r"[^\w.]+", "-", "-".join(parts + [record["shim"]] * bool(options.rival)))
        path = options.output or HERE / "results" / f"{name}.json"
        path.parent.mkdir(exist_ok=True)
        output.write_json(str(path), record, FIELDS)
        print(f"Wrote {path}")
    sys.exit(bool(surprises))


if __name__ == "__main__":
    main()
