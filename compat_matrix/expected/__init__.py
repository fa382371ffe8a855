"""Expected failures: each module here has the LIMITS of one suite.

They are strict. A listed case that passes is an error, and so is one that fails in another way.
"""

import importlib
import pkgutil
import re
from collections.abc import Callable
from typing import NamedTuple


class Limit(NamedTuple):
    reason: str
    backends: str  # "*" is all but CUDA. "npu:wheel" or "npu:profile" is that evidence alone.
    cases: str
    shows: str  # a pattern for how each of them fails: see `failure`
    when: Callable[[str, str], bool] = lambda backend, torch_version: True


def every_limit():
    for module in pkgutil.iter_modules(__path__):
        yield from importlib.import_module(f"{__name__}.{module.name}").LIMITS


def limits(backend, torch_version, wheel=False):
    """Each case that is expected to fail on a backend, and its limit."""
    names = {backend, f"{backend}:{'wheel' if wheel else 'profile'}"}
    if backend != "cuda":
        names.add("*")
    return {
        case: limit
        for limit in every_limit()
        if names.intersection(limit.backends.split()) and limit.when(backend, torch_version)
        for case in limit.cases.split()
    }


def failure(done):
    """The statement of the case that failed, and the exception that ended it, on one line."""
    text = re.sub(r"^\[rank\d+\]: ?", "", done.stderr, flags=re.MULTILINE)
    last = text.rpartition("Traceback (most recent call last):")[2]
    statements = re.findall(r'File ".*/cases\w*/\w+\.py", line \d+.*\n +(.*)', last)
    errors = re.findall(r"^[\w.]*(?:Error|Exception)\b.*", last, re.MULTILINE)
    return " -> ".join([*statements[-1:], *(errors[-1:] or [f"exit {done.returncode}"])])


def fails_as_stated(done, limit):
    return done.returncode != 0 and re.search(limit.shows, failure(done)) is not None
