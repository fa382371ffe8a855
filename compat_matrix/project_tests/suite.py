"""What a suite's data file says: which tests to run, and how to judge their outcomes."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

NOT_RUN = ("failed", "not run")  # so that a part cannot pass for the whole


class Cause(NamedTuple):
    reason: str
    tests: str  # patterns, apart by spaces, of which one is found in the test's name
    internal: bool = False  # the test is of NVIDIA's own binaries, not of what a program computes
    error: str = ""  # a pattern that the error must have too


UNKNOWN = Cause("Not yet looked into", "")
_NOT_RUN = Cause("It has not been run", "")


class Judge(NamedTuple):
    causes: Sequence[Cause] = ()
    # Why an NVIDIA machine would skip a test too, and a pattern for "NAME: WHAT THE SKIP SAID".
    fair_skips: Mapping[str, str] = {}

    def reason_to_skip(self, name, detail):
        skips = self.fair_skips.items()
        return next((why for why, text in skips if re.search(text, f"{name}: {detail}")), None)

    def verdict(self, name, result, detail):
        """A skip that is not listed happens only because of us, and counts as a failure."""
        return "failed" if result == "skipped" and not self.reason_to_skip(name, detail) else result

    def cause_of(self, name, detail):
        if detail == NOT_RUN[1]:
            return _NOT_RUN
        for cause in self.causes:
            if re.search("|".join(cause.tests.split()), name) and re.search(cause.error, detail):
                return cause
        return UNKNOWN


class Suite(NamedTuple):
    title: str
    repository: str  # owner/name on GitHub
    revision: str  # the tag or commit that the results are for
    files: Sequence[str]  # relative to the checkout
    flags: Sequence[str] = ()  # the runner's, such as ("--provide", "flash_attn")
    needs: Sequence[str] = ()  # modules that must be installed
    notes: str = ""  # Markdown for the page: how to prepare, and what is left out and why
    paths: Sequence[str] = ()  # folders of the checkout to put on sys.path
    prepare: Callable[[], None] | None = None  # runs under the shim, before a file is collected
    # The tests' helpers that live inside a package that we stand in for, each with its file:
    # "module", or "module:function,function" to add only those to our module.
    borrowed: Mapping[str, str] = {}
    environment: Mapping[str, str] = {}
    # Of each test function's combinations of parameters, so many are drawn. None: all of them.
    sample: int | None = None
    # Whether a combination may be drawn, given the function's name and its parameters so far.
    admits: Callable[[str, Mapping[str, object]], bool] = lambda function, parameters: True
    judge: Judge = Judge()


def at_most(**limits):
    """For `Suite.admits`: no parameter of one of these names is above its limit."""

    def admits(function, parameters):
        return all((parameters.get(name) or 0) <= limit for name, limit in limits.items())

    return admits
