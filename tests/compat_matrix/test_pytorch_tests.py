"""The harness for PyTorch's tests, on a small file that is written as theirs are."""

import json

import pytest
from harness import ROOT, python

from compat_matrix.project_tests.suite import UNKNOWN
from compat_matrix.pytorch_tests import render

SUITE = """
import os, signal, time, unittest, torch
from torch.testing._internal.common_device_type import instantiate_device_type_tests
from torch.testing._internal.common_utils import TEST_CUDA, TestCase, run_tests

class Variants(TestCase):
    def test_where(self, device):
        self.assertEqual(str(torch.ones(1, device=device).device), device)
        self.assertGreater(torch.sim.kernel_count(0), 0)

class Plain(TestCase):
    def test_host_only(self):
        pass

    def test_cuda_a_crash(self):
        os.kill(os.getpid(), signal.SIGKILL)

    def test_cuda_hang(self):
        time.sleep(1000)

    @unittest.skipIf(TEST_CUDA, "no such library")
    def test_skipped_for_us(self):
        pass

    def test_cuda_earlier_pass(self):
        self.fail("run again")

instantiate_device_type_tests(Variants, globals())
assert [name for name in globals() if name.startswith("Variants")] == ["VariantsCPU", "VariantsCUDA"]
if __name__ == "__main__":
    run_tests()
"""


def harness(folder, *more, **options):
    command = ["-m", "compat_matrix.pytorch_tests", folder, "test_own.py", *more]
    return python(*command, "--output", folder / "results.json", cwd=ROOT, **options)


def test_a_crash_or_a_hang_fails_one_test_and_a_skip_of_ours_counts_against_us(tmp_path):
    pytest.importorskip("expecttest")
    from importlib.metadata import version

    (tmp_path / "test_own.py").write_text(SUITE)
    earlier = {"test_own.py": {"Plain.test_cuda_earlier_pass": ["passed", ""]}}
    header = {"version": 1, "torch": version("torch"), "backend": "sim"}
    (tmp_path / "results.json").write_text(json.dumps({**header, "files": earlier}))
    done = harness(tmp_path, "--failed", "--timeout", "8")
    assert json.loads((tmp_path / "results.json").read_text())["files"]["test_own.py"] == {
        "Plain.test_cuda_a_crash": ["failed", "crashed with SIGKILL"],
        "Plain.test_cuda_earlier_pass": ["passed", ""],
        "Plain.test_cuda_hang": ["failed", "did not end within 8 seconds"],
        "Plain.test_skipped_for_us": ["skipped", "no such library"],
        "VariantsCUDA.test_where_cuda": ["passed", ""],
    }
    assert "2 of 5 (40.0%) pass" in done.stdout


def test_another_file_is_not_replaced(tmp_path):
    (tmp_path / "test_own.py").write_text(SUITE)
    (tmp_path / "results.json").write_text("[1]")
    assert "not an earlier output" in harness(tmp_path, check=False).stderr
    assert (tmp_path / "results.json").read_text() == "[1]"


def test_the_page_is_current_and_gives_every_failure_a_cause():
    record = json.loads((render.HERE / "results.json").read_text())
    page = render.page(record)
    assert page == (render.HERE / "README.md").read_text() and UNKNOWN.reason not in page
