"""Run the CUDA variants of PyTorch's own tests under the shim, and record how each ended."""

import argparse
import datetime
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

from cudashim._core import output

from . import causes, render

HERE = Path(__file__).parent
VERSION = 1
FIELDS = ("version", "torch", "backend", "files")
FILES = (
    "test_cuda.py",
    "test_cuda_multigpu.py",
    "test_torch.py",
    "test_serialization.py",
    "test_autocast.py",
    "test_dataloader.py",
    "distributed/test_data_parallel.py",
)


def parse_arguments():
    parser = argparse.ArgumentParser("python -m compat_matrix.pytorch_tests", description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help="PyTorch's test folder, from the release that is installed")
    add("files", nargs="*", default=FILES, help="files in that folder; by default the seven")
    add("--backend", default="sim")
    add("--output", default=str(HERE / "results.json"), help="a result file, which is added to")
    add("--failed", action="store_true", help="run only what the result file counts as failed")
    add("--only", type=re.compile, default="", metavar="REGEX", help="run only matching names")
    add("--logs", type=Path, metavar="FOLDER", help="a new folder for the output of failed tests")
    add("--timeout", type=float, default=300, metavar="SECONDS", help="for one test")
    options = parser.parse_intermixed_args()
    for name in options.files:
        if not (options.folder / name).is_file():
            parser.error(f"{options.folder} has no {name}. Give the `test` folder of PyTorch.")
    try:
        output.check_replaceable(options.output, FIELDS)
        if options.logs:
            options.logs.mkdir(parents=True)
    except OSError as error:
        parser.error(str(error))
    return options


def earlier_files(path, header):
    if not (os.path.isfile(path) and os.path.getsize(path)):
        return {}
    earlier = json.loads(Path(path).read_text())
    if any(earlier[field] != header[field] for field in ("version", "torch", "backend")):
        sys.exit(
            f"{path} holds results of {earlier['backend']} on torch {earlier['torch']}. "
            "Name another file with --output."
        )
    return earlier["files"]


def scrubbed(detail):
    """Without what differs from one run or machine to the next."""
    return re.sub(r"(?<![\w.])/[\w./+-]+/|0x[0-9a-f]{6,}", "", detail)[:160].strip()


def run_file(name, earlier, options, scratch):
    """The outcome of each test in the file: the earlier one, for those that are not run again."""
    command = [sys.executable, "-m", "cudashim.run", "--quiet", "--backend", options.backend]
    if options.backend in ("cpu", "sim"):
        command += ["--devices", "2"]
    command += [str(HERE / "worker.py"), str((options.folder / name).resolve())]
    environment = dict(os.environ, TMPDIR=scratch, MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo")
    environment["PYTORCH_PRINT_REPRO_ON_FAILURE"] = "0"  # it is added to the error's own text
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    log = Path(scratch, "output")
    with subprocess.Popen(command, cwd=scratch, env=environment, **pipes) as worker:

        def answer():
            line = worker.stdout.readline()
            return json.loads(line or sys.exit(f"{name} could not be run: see the error above."))

        outcomes = {}
        for test in answer():
            # One that has never been run counts against us, so a part cannot pass for the whole.
            outcomes[test] = earlier.get(test, ("failed", "not run"))
            is_settled = options.failed and causes.verdict(*outcomes[test]) != "failed"
            if is_settled or not options.only.search(test):
                continue
            print(json.dumps([test, str(log), options.timeout]), file=worker.stdin, flush=True)
            result, detail = answer()
            outcomes[test] = result, scrubbed(detail)
            if causes.verdict(*outcomes[test]) == "failed":
                print(output.printable(f"{test} {result}: {outcomes[test][1]}"), flush=True)
                if options.logs:
                    kept = re.sub(r"[^\w.-]", "_", f"{name}.{test}")[:240]
                    (options.logs / f"{kept}.log").write_bytes(log.read_bytes())
    return outcomes


def main():
    options = parse_arguments()
    record = {
        "version": VERSION,
        "torch": metadata.version("torch"),
        "backend": options.backend,
        "python": platform.python_version(),
        "date": datetime.date.today().isoformat(),
    }
    files = record["files"] = earlier_files(options.output, record)
    for name in options.files:
        with tempfile.TemporaryDirectory() as scratch:
            outcomes = run_file(name, files.get(name, {}), options, scratch)
        files[name] = outcomes
        output.write_json(options.output, record, FIELDS)
    print(render.summary(record))


if __name__ == "__main__":
    main()
