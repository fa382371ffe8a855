"""Collect one test file with pytest, under the shim, then fork for each test that is asked for."""

import ast
import functools
import importlib.util
import os
import random
import re
import sys
from pathlib import Path

import pytest
import torch

from . import forking, suites

_POOL = 256  # combinations kept while a function's parameters are multiplied out


def _detail(report):
    if report.skipped and isinstance(report.longrepr, tuple):
        _, line, reason = report.longrepr
        return reason.removeprefix("Skipped").lstrip(": ") or f"at line {line}"
    crash = getattr(report.longrepr, "reprcrash", None)
    lines = (crash.message if crash else report.longreprtext).splitlines() or [""]
    return lines[0] if crash else lines[-1].removeprefix("E ").strip()


class Plugin:
    def __init__(self, suite, seed, pipes):
        self.suite, self.seed, self.pipes = suite, seed, pipes
        self.reports = []
        self.undrawn = 0

    @pytest.hookimpl(wrapper=True)
    def pytest_generate_tests(self, metafunc):
        """Draw a function's sample while it is parametrized: one file has 500,000 combinations.

        pytest has no public way to do so. `_calls` is its list of the combinations so far.
        """
        name, size = metafunc.definition.name, self.suite.sample
        chance = random.Random(f"{self.seed} {name}")
        parametrize, total, is_empty = metafunc.parametrize, 1, False

        def draw(count):
            calls = metafunc._calls
            if size is not None and len(calls) > count:
                calls[:] = [calls[i] for i in sorted(chance.sample(range(len(calls)), count))]

        def parametrize_and_thin(*args, **kwargs):
            nonlocal total, is_empty
            before = len(metafunc._calls) or 1
            parametrize(*args, **kwargs)
            total *= len(metafunc._calls) // before
            admitted = [call for call in metafunc._calls if self.suite.admits(name, call.params)]
            is_empty = is_empty or not admitted
            metafunc._calls[:] = admitted or metafunc._calls[:1]  # none would mean no parameters
            draw(max(_POOL, size or 0))

        metafunc.parametrize = parametrize_and_thin
        yield
        draw(1 if is_empty else size)
        self.undrawn += total - (len(metafunc._calls) or 1)

    def pytest_collectreport(self, report):
        if not report.passed:
            self.reports.append(report)

    def pytest_runtest_logreport(self, report):
        self.reports.append(report)

    def _outcome(self):
        for report in self.reports:
            if report.failed:
                print(report.longreprtext, file=sys.stderr)
                return "failed", _detail(report)
        for report in self.reports:
            if report.skipped and not hasattr(report, "wasxfail"):
                return "skipped", _detail(report)
        return "passed", ""

    def _run(self, item):
        self.reports.clear()
        random.seed(int(self.seed))  # for the tests that seed nothing
        torch.manual_seed(int(self.seed))
        item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
        return self._outcome()

    def pytest_runtestloop(self, session):
        tests = {"(importing the file)": self._outcome} if self.reports else {}
        for item in session.items:
            parameters = item.callspec.params if hasattr(item, "callspec") else {}
            if self.suite.admits(getattr(item, "originalname", item.name), parameters):
                tests[item.nodeid.partition("::")[2]] = functools.partial(self._run, item)
        forking.serve(self.pipes, tests, len(session.items) + self.undrawn)


def _borrow(target, path):
    """Load a file of the checkout, or some of its functions, into the package we stand in for."""
    name, _, functions = target.partition(":")
    if not functions:
        parent, _, last = name.rpartition(".")
        spec = importlib.util.spec_from_file_location(name, path)
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        if parent:
            setattr(importlib.import_module(parent), last, module)
        spec.loader.exec_module(module)
        return
    tree, wanted, namespace = ast.parse(path.read_bytes()), functions.split(","), {}
    tree.body = [
        node
        for node in tree.body
        if getattr(node, "name", None) in wanted
        or re.match(r"(import|from) (torch|typing)\b", ast.unparse(node))
    ]
    exec(compile(tree, path, "exec"), namespace)
    vars(importlib.import_module(name)).update({each: namespace[each] for each in wanted})


def main():
    name, checkout, file, seed = sys.argv[1:]
    suite, checkout = suites.load(name), Path(checkout)
    pipes = forking.take_pipes()

    import torch._dynamo  # noqa: F401  (every optimizer imports it, and here that is paid once)

    sys.dont_write_bytecode = True  # the checkout stays as it is
    sys.path[:1] = [str(checkout / folder) for folder in suite.paths]
    if suite.prepare:
        suite.prepare()
    for module, path in suite.borrowed.items():
        _borrow(module, checkout / path)
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    # In pytest's default import mode, the checkout's own package would be found before ours.
    arguments = ["--import-mode=importlib", f"--rootdir={checkout}", "-o", "addopts=", "-qq", "-s"]
    arguments += ["-p", "no:cacheprovider", "--tb=short", str(checkout / file)]
    sys.exit(pytest.main(arguments, [Plugin(suite, seed, pipes)]))


if __name__ == "__main__":
    main()
