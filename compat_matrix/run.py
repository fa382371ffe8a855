"""Run the cases on one backend and write a result file: python -m compat_matrix.run --backend NAME"""

import argparse
import datetime
import importlib.util
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import expected, profiles

HERE = Path(__file__).parent
VERSION = 1
LIBRARIES = ("accelerate", "lightning", "safetensors", "transformers")
DESCRIBE = """
import json, torch, cudashim
print(json.dumps([torch.__version__, cudashim.active_backend().name, torch.cuda.get_device_name()]))
"""


def cases(libraries=True):
    found = sorted((HERE / "cases").glob("*.py"))
    if libraries and all(map(importlib.util.find_spec, LIBRARIES)):
        found += sorted((HERE / "cases_libs").glob("*.py"))
    return found


def run_program(arguments, backend, environment, shim=True):
    flags = (
        ["-m", "cudashim.run", "--quiet", *(["--backend", backend] if backend else [])]
        if shim
        else []
    )
    flags += ["--devices", "2"] if backend in ("cpu", "sim") else []
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, *flags, *map(str, arguments)]
        try:
            return subprocess.run(
                command, cwd=folder, env=environment, capture_output=True, text=True, timeout=600
            )
        except subprocess.TimeoutExpired:
            return subprocess.CompletedProcess(command, 1, "", "timed out")


def outcome(done, reason):
    if done.returncode == 0:
        return {"result": "passed"}
    errors = re.findall(r"\b\w*(?:Error|Exception)\b.*", done.stderr)
    return {
        "result": "failed",
        "reason": reason or (errors[-1][:120] if errors else f"exit {done.returncode}"),
    }


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m compat_matrix.run", description=__doc__)
    parser.add_argument("--backend", help="as for cudashim.run; chosen automatically by default")
    parser.add_argument(
        "--profile", choices=sorted(profiles.PACKAGES), help="the simulator, wearing this profile"
    )
    parser.add_argument(
        "--no-shim", action="store_true", help="on an NVIDIA GPU: check the cases themselves"
    )
    parser.add_argument(
        "--software", action="store_true", help="the device is a software driver, not hardware"
    )
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--output", type=Path, help="by default, a file in compat_matrix/results")
    return parser.parse_args()


def main():
    options = parse_arguments()
    with tempfile.TemporaryDirectory() as plugins:
        environment = dict(os.environ)
        if options.profile:
            paths = [str(profiles.install(options.profile, plugins)), environment.get("PYTHONPATH")]
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        asked = options.profile or options.backend
        described = run_program(["-c", DESCRIBE], asked, environment)
        if described.returncode:
            sys.exit(described.stderr.strip().splitlines()[-1])
        torch_version, backend, device = json.loads(described.stdout.splitlines()[-1])
        reasons = expected.reasons(backend, torch_version)

        def run_case(case):
            done = run_program([case], asked, environment, shim=not options.no_shim)
            result = outcome(done, reasons.get(case.stem))
            if (result["result"] == "failed") != (case.stem in reasons):
                surprises.append(case.stem)
                print(
                    f"unexpected: {case.stem} {result['result']} {result.get('reason', '')}",
                    flush=True,
                )
            return case.stem, result

        surprises = []
        with ThreadPoolExecutor(options.jobs) as pool:
            results = dict(pool.map(run_case, cases(libraries=options.profile in (None, "npu"))))

    evidence = {"sim": "simulator", "cpu": "host CPU"}.get(
        backend, "software driver" if options.software else "hardware"
    )
    evidence = (
        "simulated profile" if options.profile else evidence + " without the shim" * options.no_shim
    )
    record = {
        "version": VERSION,
        "backend": backend,
        "evidence": evidence,
        "device": device,
        "torch": torch_version,
        "python": platform.python_version(),
        "date": datetime.date.today().isoformat(),
        "cases": results,
    }
    name = re.sub(r"[^\w.]+", "-", f"{backend}-{evidence}-{torch_version}")
    path = options.output or HERE / "results" / f"{name}.json"
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(record, indent=1) + "\n")
    passed = sum(result["result"] == "passed" for result in results.values())
    print(
        f"{backend} ({evidence}): {passed} of {len(results)} cases pass, {len(surprises)} unexpected. Wrote {path}"
    )
    sys.exit(bool(surprises))


if __name__ == "__main__":
    main()
