"""The cache. A script stands in for the compiler, and its output is never loaded."""

import os
import shutil
import signal
import subprocess
import sys
import time
from itertools import accumulate

import pytest
from harness import ROOT, environment, python, run

from cudashim._device import build

COMPILER = """#!/bin/sh
for last; do :; done
echo "$1" >> "$(dirname "$0")/calls"
sleep "${PAUSE:-0}"
echo ended >> "$(dirname "$0")/calls"
echo built > "$last"
"""
BUILD = [sys.executable, "-c", "from cudashim._device import build; print(build.library_path())"]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    (tmp_path / "c++").write_text(COMPILER)
    (tmp_path / "c++").chmod(0o700)
    monkeypatch.setenv("CXX", str(tmp_path / "c++"))
    monkeypatch.setenv("CUDASHIM_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def links(cache):
    return (cache.parent / "calls").read_text().count("-shared")


def test_several_ranks_build_once(cache):
    options = {
        "stdout": subprocess.PIPE,
        "stderr": subprocess.PIPE,
        "text": True,
        "env": environment(PAUSE=0.3),
    }
    outputs = [
        rank.communicate() for rank in [subprocess.Popen(BUILD, **options) for _ in range(3)]
    ]
    assert len({out for out, _ in outputs}) == links(cache) == 1
    assert sum("building the host device" in err for _, err in outputs) == 1


def test_a_damaged_library_is_rebuilt(cache):
    build.library_path().write_text("truncated")
    assert build.library_path().read_text() == "built\n" and links(cache) == 2


def test_a_killed_build_does_not_block_the_next(cache):
    with subprocess.Popen(BUILD, env=environment(PAUSE=5), start_new_session=True) as doomed:
        while not (cache.parent / "calls").exists():
            time.sleep(0.05)
        os.killpg(doomed.pid, signal.SIGKILL)
    assert build.library_path().exists() and not list(cache.glob("*/*.work-*"))


@pytest.mark.parametrize("level", [0, 1, 2])
def test_a_library_that_others_can_write_is_not_loaded(cache, level):
    library = build.library_path()
    [library, *library.parents][level].chmod(0o777)
    with pytest.raises(RuntimeError, match=r"other users can write.*chmod"):
        build.library_path()


def test_a_cache_that_cannot_be_written(cache):
    cache.write_text("a file, which even root cannot use as a folder")
    with pytest.raises(RuntimeError, match="set CUDASHIM_CACHE_DIR to a writable folder"):
        build.library_path()


@pytest.mark.parametrize(
    ("compiler", "text"),
    [
        ("nonesuch++", "needs a C++ compiler, and CXX=nonesuch++ was not found. Install"),
        ("false", "build.log"),
    ],
)
def test_no_working_compiler(cache, compiler, text):
    last = run(
        "import torch; torch.cuda.is_available()", backend=None, check=False, CXX=compiler
    ).stderr.splitlines()[-1]
    assert "cannot use the cpu backend" in last and text in last


@pytest.mark.parametrize("jobs", [1, 3])
def test_max_jobs_is_obeyed_and_progress_is_shown(cache, jobs):
    done = python(*BUILD[1:], env=environment(MAX_JOBS=jobs, PAUSE=0.3))
    calls = (cache.parent / "calls").read_text().split()
    assert max(accumulate(-1 if call == "ended" else 1 for call in calls)) == jobs
    assert "compiled 1 of" in done.stderr


def test_a_library_that_does_not_load_is_named(cache):
    done = run("import torch; torch.ones(1).cuda()", backend="cpu", check=False)
    assert f"Delete {build.library_path()}" in done.stderr.splitlines()[-1]


def test_a_wheels_library_needs_no_compiler(tmp_path):
    package = shutil.copytree(ROOT / "cudashim", tmp_path / "cudashim")
    python("-m", "cudashim._device.build", package / "_device/prebuilt")
    source = """
        import torch
        print(torch.compile(lambda x: x + 1)(torch.ones(1).cuda()), torch.sim.kernel_count() > 0)
    """
    empty = str(tmp_path / "empty")
    variables = {"CUDASHIM_CACHE_DIR": empty, "TORCHINDUCTOR_CACHE_DIR": empty, "PATH": empty}
    done = run(source, backend=None, cwd=tmp_path, **variables)
    assert done.stdout == "tensor([2.], device='cuda:0') True\n"
    assert "so the graph runs unfused" in done.stderr
