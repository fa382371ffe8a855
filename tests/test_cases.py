"""The compatibility cases. A listed failure must happen, and in the way that is stated."""

import subprocess

import pytest
from harness import ROOT, environment, judge_case, python, run_forked

from compat_matrix import expected
from compat_matrix.suites import EVERY_COLUMN, SUITES, suite_of

ORDER_OF_IMPORTS_MATTERS = (
    "visible_devices_empty",
    "compile_fullgraph",
    "default_tensor_type_constructor",
)


def marks(backend, suite):
    """By default every case runs on `cpu` and on one profile, and those about devices on all."""
    by_default = backend in ("cpu", "npu") or suite is SUITES["devices"]
    return [pytest.mark.xdist_group(backend), *([] if by_default else [pytest.mark.long])]


COLUMNS = [
    pytest.param(backend, suite, case, id=f"{backend}-{case.stem}", marks=marks(backend, suite))
    for backend in EVERY_COLUMN
    for suite in SUITES.values()
    if backend in suite.columns and not suite.is_slow
    for case in suite.cases()
]


@pytest.mark.parametrize(("backend", "suite", "case"), COLUMNS)
def test_case(backend, suite, case, tmp_path):
    variables = {"SIM_CHECK_SYNC": "1"} if backend == "sim" else {}  # it catches missing waits
    if backend == "sim" and case.stem in ORDER_OF_IMPORTS_MATTERS:
        runner = ("-m", "cudashim.run", "--backend", "sim")
        done = python(*runner, case, env=environment(**variables), cwd=tmp_path, check=False)
    else:
        done = run_forked(case, backend, tmp_path, suite.flags, **variables)
    judge_case(done, case.stem, backend)


def test_another_failure_is_not_the_expected_one():
    limit = expected.Limit("it is elsewhere", "cpu", "a", "is_cuda -> AssertionError")
    frame = 'Traceback (most recent call last):\n  File "/x/cases/a.py", line 3, in <module>\n    '

    def ending(status, text):
        return subprocess.CompletedProcess([], status, "", text)

    assert expected.fails_as_stated(ending(1, frame + "assert x.is_cuda\nAssertionError"), limit)
    for other in (ending(1, frame + "x.is_cuda\nNameError: x"), ending(-11, ""), ending(0, "")):
        assert not expected.fails_as_stated(other, limit)


def test_cases_have_distinct_names_and_limits_name_real_ones():
    names = [path.stem for path in (ROOT / "compat_matrix").glob("cases*/*.py")]
    assert len(names) == len(set(names)) and all(map(suite_of, names))
    assert {case for limit in expected.every_limit() for case in limit.cases.split()} <= set(names)


def test_rendered_tables_are_current():
    python("-m", "compat_matrix.render", "--check", cwd=ROOT)
