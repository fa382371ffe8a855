"""The cache. A script stands in for the compiler, and its output is never loaded."""

import os
import signal
import subprocess
import sys
import time

import pytest
from harness import environment, run

from cudashim._device import build

COMPILER = """#!/bin/sh
for last; do :; done
echo "$1" >> "$(dirname "$0")/calls"
sleep "${PAUSE:-0}"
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
    assert sum("building the simulator" in err for _, err in outputs) == 1


def test_a_damaged_library_is_rebuilt(cache):
    build.library_path().write_text("truncated")
    assert build.library_path().read_text() == "built\n" and links(cache) == 2


def test_a_killed_build_does_not_block_the_next(cache):
    with subprocess.Popen(BUILD, env=environment(PAUSE=60), start_new_session=True) as doomed:
        while not (cache.parent / "calls").exists():
            time.sleep(0.05)
        os.killpg(doomed.pid, signal.SIGKILL)
    assert build.library_path().exists() and not list(cache.glob("*/work-*"))


@pytest.mark.parametrize("level", [0, 1, 2])
def test_a_library_that_others_can_write_is_not_loaded(cache, level):
    library = build.library_path()
    [library, *library.parents][level].chmod(0o777)
    with pytest.raises(RuntimeError, match=r"other users can write.*chmod"):
        build.library_path()


def test_a_cache_that_cannot_be_written(cache):
    cache.write_text("a file, which even root cannot use as a folder")
    with pytest.raises(RuntimeError, match="Set CUDASHIM_CACHE_DIR to a writable folder"):
        build.library_path()


@pytest.mark.parametrize(
    ("compiler", "text"), [("nonesuch++", "needs a C++ compiler"), ("false", "build.log")]
)
def test_no_working_compiler(cache, compiler, text):
    last = run(
        "import torch; torch.cuda.is_available()", check=False, CXX=compiler
    ).stderr.splitlines()[-1]
    assert text in last and "--backend cpu" in last
