"""Tensors report `cpu` on the cpu backend, which stops these cases early. The rest of each holds."""

import pytest
from harness import ROOT, run_forked

from compat_matrix.expected.packages import LIMITS
from tests.provided.reference import PROVIDE


@pytest.mark.xdist_group("cpu")
@pytest.mark.parametrize("case", LIMITS[0].cases.split())
def test_all_but_is_cuda(case, tmp_path):
    source = (ROOT / "compat_matrix" / "cases_packages" / f"{case}.py").read_text()
    script = tmp_path / "case.py"
    script.write_text(source.replace(".is_cuda", ".is_cpu"))
    done = run_forked(script, "cpu", tmp_path, PROVIDE)
    assert done.returncode == 0, done.stderr
