"""The harness's own half: start a worker for each file, ask it for tests, and keep the outcomes."""

import datetime
import json
import math
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from importlib import metadata
from pathlib import Path

from cudashim._core import output

from .suite import NOT_RUN

ROOT = Path(__file__).parents[2]
FIELDS = ("version", "torch", "backend", "files")
_MAY_DIFFER = ("python", "date")  # between runs that add to one result file


def add_options(parser):
    add = parser.add_argument
    add("--backend", default="sim")
    add("--output", help="a result file, which is added to")
    add("--failed", action="store_true", help="run only what the result file counts as failed")
    add("--resume", action="store_true", help="run only what the result file does not have")
    add("--only", type=re.compile, default="", metavar="REGEX", help="run only matching names")
    add("--logs", type=Path, metavar="FOLDER", help="a new folder for the output of failed tests")
    add("--timeout", type=float, default=300, metavar="SECONDS", help="for one test")
    add("--stop-after", type=float, default=math.inf, metavar="SECONDS", help="start no test later")


def check_outputs(parser, options):
    try:
        output.check_replaceable(options.output, FIELDS)
        if options.logs:
            options.logs.mkdir(parents=True)
    except OSError as error:
        parser.error(str(error))


def open_record(options, **more):
    """This run's header, with the outcomes that the result file already has."""
    record = {
        "version": 1,
        "torch": metadata.version("torch"),
        "backend": options.backend,
        "python": platform.python_version(),
        "date": datetime.date.today().isoformat(),
        **more,
    }
    path = Path(options.output)
    if not (path.is_file() and path.stat().st_size):
        return {**record, "files": {}}
    earlier = json.loads(path.read_text())
    for field, value in record.items():
        if field not in _MAY_DIFFER and earlier.get(field) != value:
            sys.exit(
                f"{path} holds results for {field} {earlier.get(field)}, not {value}. "
                "Name another file with --output, or remove it."
            )
    return {**earlier, **record}


def _scrubbed(detail):
    """Without what differs from one run or machine to the next."""
    return re.sub(r"(?<![\w.])/[\w./+-]+/|0x[0-9a-f]{6,}", "", detail)[:160].strip()


class Driver:
    def __init__(self, record, options, judge, flags=(), environment=()):
        self.record, self.options, self.judge = record, options, judge
        self.deadline = time.monotonic() + options.stop_after
        self.runner = [sys.executable, "-m", "cudashim.run", "--quiet"]
        self.runner += ["--backend", options.backend]
        if options.backend in ("cpu", "sim"):
            self.runner += ["--devices", "2"]
        self.runner += flags
        self.environment = {**os.environ, **dict(environment)}
        self.environment.update(MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo")

    def _is_due(self, test, outcome):
        options = self.options
        if options.failed and self.judge.verdict(test, *outcome) != "failed":
            return False
        if options.resume and tuple(outcome) != NOT_RUN:
            return False
        return bool(options.only.search(test)) and time.monotonic() < self.deadline

    def run_file(self, name, worker, *arguments):
        """Run a file's tests with the module `worker`. Returns how many they were drawn from.

        A test that is not run again keeps its earlier outcome.
        """
        command = [*self.runner, "-m", worker, *map(str, arguments)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with (
            tempfile.TemporaryDirectory() as scratch,
            subprocess.Popen(
                command, cwd=ROOT, env={**self.environment, "TMPDIR": scratch}, **pipes
            ) as process,
        ):

            def answer():
                line = process.stdout.readline()
                return json.loads(
                    line or sys.exit(f"{name} could not be run: see the error above.")
                )

            tests, total = answer()
            earlier, log = self.record["files"].get(name, {}), Path(scratch, "output")
            outcomes = {test: earlier.get(test, NOT_RUN) for test in tests}
            self.record["files"][name] = outcomes
            for test in tests:
                if self._is_due(test, outcomes[test]):
                    request = json.dumps([test, str(log), self.options.timeout])
                    print(request, file=process.stdin, flush=True)
                    result, detail = answer()
                    outcomes[test] = result, _scrubbed(detail)
                    self._tell(name, test, outcomes[test], log)
        return total

    def _tell(self, file, test, outcome, log):
        if self.judge.verdict(test, *outcome) == "failed":
            print(output.printable(f"{test} {outcome[0]}: {outcome[1]}"), flush=True)
            if self.options.logs:
                kept = re.sub(r"[^\w.-]", "_", f"{file}.{test}")[:240]
                (self.options.logs / f"{kept}.log").write_bytes(log.read_bytes())

    def save(self):
        output.write_json(self.options.output, self.record, FIELDS)
