"""What users stored with a release still opens. Each folder in `stored/` is named for the commit that wrote it."""

import pytest
from harness import ROOT, environment, python

STORED = ROOT / "tests/stored"


@pytest.mark.parametrize("backend", ["cpu", "sim"])
def test_a_checkpoint_tagged_cpu_resumes_with_the_same_numbers(backend):
    arguments = STORED / "checkpoint.py", "resume", STORED / "00ca1e4/checkpoint.pt"
    done = python("-m", "cudashim.run", "--backend", backend, *arguments, env=environment())
    assert done.stdout == "resumed\n" and "Warning" not in done.stderr
