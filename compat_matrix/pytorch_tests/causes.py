"""Which skips are fair, and why each test fails. The causes are model-labelled."""

import re
from typing import NamedTuple

# A skip that is not here happens only because of us, and counts as a failure.
_FAIR_SKIPS = {
    "It is for the CPU, or for a machine with no GPU": (
        "Only runs on cpu|specific for CPU|CPU-only machine|CUDA is built|cuda-enabled build"
    ),
    "It is for AMD's GPUs, or for exactly one GPU": (
        "ROCm-only|not relevant for CUDA|on one GPU is sufficient"
    ),
    "It is marked slow, and PyTorch runs it only on request": "test is slow",
    "It needs more than 8 GiB on a GPU, or more than the host has": (
        r"not enough memory|Insufficient \S+ memory"
    ),
    "PyTorch has switched it off for CUDA": (
        "work on the CUDA stack|cuda is not supported for fused|USE_CUFILE=0|"
        "fork multiprocessing context not supported"
    ),
    "It downloads a file, which the harness does not allow": "it downloads a file",
}


class Cause(NamedTuple):
    reason: str
    tests: str  # patterns, apart by spaces, of which one is found in "Class.test"
    internal: bool = False


UNKNOWN = Cause("Not yet looked into", "")
CAUSES = []


def reason_to_skip(detail):
    return next((why for why, pattern in _FAIR_SKIPS.items() if re.search(pattern, detail)), None)


def verdict(result, detail):
    return "failed" if result == "skipped" and not reason_to_skip(detail) else result


def cause_of(name):
    matching = (cause for cause in CAUSES if re.search("|".join(cause.tests.split()), name))
    return next(matching, UNKNOWN)
