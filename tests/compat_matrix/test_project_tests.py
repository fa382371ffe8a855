"""The harness for other projects' tests, on a small project."""

import json

import pytest
from harness import ROOT, environment, python

from compat_matrix.project_tests import render, suite

TESTS = """
import os, signal, unittest, pytest, torch
import flash_attn, flash_attn.helper

@pytest.mark.parametrize("a", range(1000))
@pytest.mark.parametrize("b", range(1000))
@pytest.mark.parametrize("size", [1, 10**9])
def test_many(size, a, b):
    assert torch.ones(size, device="cuda").is_cuda and torch.sim.kernel_count(0) > 0
    assert flash_attn.flash_attn_func and flash_attn.helper.ANSWER == 42

@pytest.mark.parametrize("size", [10**9])
def test_too_large(size):
    pass

def test_crash():
    os.kill(os.getpid(), signal.SIGKILL)

def test_fair_skip():
    pytest.skip("for ROCm")

def test_other_skip():
    pytest.skip("no such library")

class Old(unittest.TestCase):
    def test_part(self):
        with self.subTest():
            raise ValueError("a part fails")
"""
SUITE = """
from compat_matrix.project_tests.suite import Cause, Judge, Suite, at_most
SUITE = Suite(
    "Own", "o/own", "v1", ["tests/test_own.py", "tests/test_broken.py"], ["--provide", "flash_attn"],
    borrowed={"flash_attn.helper": "flash_attn/helper.py"}, sample=3, admits=at_most(size=9),
    judge=Judge([Cause("A crash", "crash", internal=True)], {"AMD": "ROCm"}),
)
"""
FILES = {
    "mine/own.py": SUITE,
    "checkout/tests/__init__.py": "",
    "checkout/tests/test_own.py": TESTS,
    "checkout/tests/test_broken.py": "import no_such_module",
    "checkout/flash_attn/__init__.py": "",
    "checkout/flash_attn/helper.py": "ANSWER = 42",
}


@pytest.fixture
def harness(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    def run(checkout, **options):
        command = ["-m", "compat_matrix.project_tests", "mine.own", tmp_path / checkout]
        command += ["--output", tmp_path / "results.json"]
        return python(*command, cwd=ROOT, env=environment(PYTHONPATH=tmp_path), **options)

    return run


def test_a_sample_runs_on_the_stand_in_and_every_other_ending_counts_against_us(harness, tmp_path):
    before = sorted((tmp_path / "checkout").rglob("*"))
    done = harness("checkout")
    record = json.loads((tmp_path / "results.json").read_text())
    outcomes = record["files"]["tests/test_own.py"]
    drawn = [outcomes.pop(name) for name in list(outcomes) if name.startswith("test_many[1-")]
    assert drawn == [["passed", ""]] * 3
    assert outcomes == {
        "test_crash": ["failed", "crashed with SIGKILL"],
        "test_fair_skip": ["skipped", "for ROCm"],
        "test_other_skip": ["skipped", "no such library"],
        "Old::test_part": ["failed", "ValueError: a part fails"],
    }
    assert "no_such_module" in record["files"]["tests/test_broken.py"]["(importing the file)"][1]
    assert record["totals"]["tests/test_own.py"] == 2_000_005
    assert "3 of 7 (42.8%) pass" in done.stdout and "3 of 6 (50.0%) pass" in done.stdout
    assert sorted((tmp_path / "checkout").rglob("*")) == before


def test_a_wrong_folder_is_told_which_checkout_to_give(harness):
    assert "Give a checkout of o/own at v1" in harness("mine", check=False).stderr


def test_the_pages_are_current_and_give_every_failure_a_cause():
    for path, text in render.pages():
        assert text == path.read_text() and suite.UNKNOWN.reason not in text, path.name
