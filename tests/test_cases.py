"""The compatibility cases. A listed failure that passes is an error too."""

import pytest
import torch
from harness import ROOT, VENDORS, environment, python, run_forked

from compat_matrix import expected
from compat_matrix.run import cases

ORDER_OF_IMPORTS_MATTERS = (
    "visible_devices_empty",
    "compile_fullgraph",
    "default_tensor_type_constructor",
)
COLUMNS = [
    pytest.param(backend, case, id=f"{backend}-{case.stem}", marks=pytest.mark.xdist_group(backend))
    for backend in ("sim", "cpu", *VENDORS)
    for case in cases(libraries=backend in ("sim", "npu"))
]


@pytest.mark.parametrize(("backend", "case"), COLUMNS)
def test_case(backend, case, tmp_path, request):
    if reason := expected.reasons(backend, torch.__version__).get(case.stem):
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError))
    variables = (
        {"SIM_CHECK_SYNC": "1"} if backend == "sim" else {}
    )  # a device that catches missing waits
    if backend == "sim" and case.stem in ORDER_OF_IMPORTS_MATTERS:
        env = environment(**variables)
        done = python(
            "-m", "cudashim.run", "--backend", "sim", case, env=env, cwd=tmp_path, check=False
        )
    else:
        done = run_forked(case, backend, tmp_path, **variables)
    assert done.returncode == 0, done.stderr


def test_expected_failures_name_real_cases():
    names = {path.stem for path in (ROOT / "compat_matrix").glob("cases*/*.py")}
    assert all(
        set(expected.reasons(backend, torch.__version__)) <= names for backend in expected.FAILURES
    )


def test_rendered_tables_are_current():
    python("-m", "compat_matrix.render", "--check", cwd=ROOT)
