"""Load one of PyTorch's test files as its main program would, then fork for each test asked for.

It runs under the shim. Requests and answers are JSON lines, on stdin and on what was stdout.
"""

import contextlib
import faulthandler
import gc
import inspect
import json
import os
import re
import runpy
import signal
import sys
import tempfile
import time
import unittest
import warnings
from pathlib import Path

ABOUT_A_GPU = re.compile(r"cuda|gpu|cudnn|nccl|pin_?memory|pinned", re.IGNORECASE)
GPU_FILES = re.compile(r"cuda|data_parallel")


def each_test(suite):
    for item in suite:
        if isinstance(item, unittest.TestSuite):
            yield from each_test(item)
        else:
            yield item


def code_of(test):
    """The test's source with its decorators, and without comments."""
    with contextlib.suppress(OSError, TypeError):
        return re.sub(r"#.*", "", inspect.getsource(getattr(test, test._testMethodName)))
    return ""


def uses_a_gpu(test, path):
    """Tests of the host alone would only flatter the figure."""
    if hasattr(test, "device_type"):
        return test.device_type == "cuda"
    if GPU_FILES.search(path.name):
        return True
    return bool(ABOUT_A_GPU.search(f"{test.id()} {code_of(test)}"))


def headline(trace):
    """The first line of the last exception in a traceback."""
    last = trace.rpartition("Traceback (most recent call last):\n")[2]
    return next((line for line in last.splitlines() if line[:1].strip()), "")


def run_here(test):
    result = unittest.TestResult()
    # As unittest's own runner does. Some tests count warnings.
    warnings.simplefilter("default")
    unittest.TestSuite([test]).run(result)
    for _, trace in result.errors + result.failures:
        print(trace, file=sys.stderr)
        return "failed", headline(trace)
    if result.unexpectedSuccesses:
        return "failed", "it is expected to fail on CUDA, and passed"
    if result.skipped:
        return "skipped", result.skipped[0][1]
    return "passed", ""


def wait_for(child, timeout):
    """Its exit status, or None if it had to be killed."""
    deadline = time.monotonic() + timeout
    try:
        while time.monotonic() < deadline:
            ended, status = os.waitpid(child, os.WNOHANG)
            if ended:
                return os.waitstatus_to_exitcode(status)
            time.sleep(0.01)
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        return None
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child, signal.SIGKILL)


def run_in_child(test, log, timeout):
    """A crash or a hang costs this test only, and nothing that it started outlives it."""
    with tempfile.TemporaryFile("w+") as outcome:
        child = os.fork()
        if child == 0:
            try:
                os.setsid()
                output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
                os.dup2(output, 1)
                os.dup2(output, 2)
                faulthandler.enable()
                faulthandler.dump_traceback_later(timeout * 0.9)
                pid = os.getpid()
                found = run_here(test)
                if os.getpid() == pid:
                    print(json.dumps(found), file=outcome, flush=True)
                sys.stdout.flush()
            finally:
                os._exit(0)
        status = wait_for(child, timeout)
        outcome.seek(0)
        if text := outcome.read():
            return json.loads(text)
    if status is None:
        return "failed", f"did not end within {timeout:g} seconds"
    if status < 0:
        return "failed", f"crashed with {signal.Signals(-status).name}"
    return "failed", f"exited with status {status} before it finished"


def serve(path, requests, answers):
    suite = unittest.defaultTestLoader.loadTestsFromModule(sys.modules["__main__"])
    tests = {
        test.id().removeprefix("__main__."): test
        for test in each_test(suite)
        if uses_a_gpu(test, path)
    }
    gc.freeze()
    print(json.dumps(list(tests)), file=answers, flush=True)
    for line in requests:
        name, log, timeout = json.loads(line)
        print(json.dumps(run_in_child(tests[name], log, timeout)), file=answers, flush=True)
    os._exit(0)


def refuse_download(url, *args, **kwargs):
    raise unittest.SkipTest("it downloads a file")


def main():
    path = Path(sys.argv.pop(1))
    requests, answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.path[0] = str(path.parent)

    import torch._dynamo  # noqa: F401  (every test's set-up imports it)
    from torch.testing._internal import common_utils

    common_utils.download_file = refuse_download
    common_utils.run_tests = unittest.main = lambda *args, **kwargs: serve(path, requests, answers)
    runpy.run_path(str(path), run_name="__main__")
    sys.exit(f"{path.name} has no main program that runs its tests")


if __name__ == "__main__":
    main()
