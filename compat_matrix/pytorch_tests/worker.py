"""Load one of PyTorch's test files as its main program would, then fork for each test asked for.

It runs under the shim.
"""

import contextlib
import functools
import inspect
import re
import runpy
import sys
import unittest
import warnings
from pathlib import Path

from ..project_tests import forking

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


def serve(path, pipes):
    suite = unittest.defaultTestLoader.loadTestsFromModule(sys.modules["__main__"])
    tests = {
        test.id().removeprefix("__main__."): functools.partial(run_here, test)
        for test in each_test(suite)
        if uses_a_gpu(test, path)
    }
    forking.serve(pipes, tests)


def refuse_download(url, *args, **kwargs):
    raise unittest.SkipTest("it downloads a file")


def main():
    path = Path(sys.argv.pop(1))
    pipes = forking.take_pipes()
    sys.path[0] = str(path.parent)

    import torch._dynamo  # noqa: F401  (every test's set-up imports it)
    from torch.testing._internal import common_utils

    common_utils.download_file = refuse_download
    common_utils.run_tests = unittest.main = lambda *args, **kwargs: serve(path, pipes)
    runpy.run_path(str(path), run_name="__main__")
    sys.exit(f"{path.name} has no main program that runs its tests")


if __name__ == "__main__":
    main()
