"""torch-npu words its refusal of a checkpoint differently, and the advice must follow it too."""

import pytest
from harness import environment, python

from compat_matrix.cann import build

PROGRAM = """import argparse, torch
torch.save({"weight": torch.ones(1).cuda(), "args": argparse.Namespace()}, "last.pt")
torch.load("last.pt")
"""


@pytest.mark.skipif(build.obstacle() is not None, reason=str(build.obstacle()))
def test_the_last_line_says_how_to_trust_the_file(tmp_path):
    command = ("-m", "cudashim.run", "--backend", "npu", "-c", PROGRAM)
    done = python(*command, cwd=tmp_path, check=False, env=environment(**build.variables()))
    assert done.returncode and "UnpicklingError" in done.stderr
    assert "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1" in done.stderr.splitlines()[-1]
